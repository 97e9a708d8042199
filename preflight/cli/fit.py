"""`preflight fit`."""

from __future__ import annotations

import json

import click

from preflight.check.fit import fit_table
from preflight.check.gather import Where, gather
from preflight.check.replay import command_text
from preflight.cli.grouped import TakesCommand
from preflight.cli.options import STATUS_BY_VERDICT, job_on_a_machine
from preflight.cli.output import detect_console, show
from preflight.report.fit import fit_text, fit_to_json


@click.command(cls=TakesCommand, short_help="Find the largest batch that fits.")
@job_on_a_machine
@click.option("--json", "as_json", is_flag=True, help="Print the table as JSON.")
@click.pass_obj
def fit(
    own_interpreter: bool,
    /,
    configs: tuple[str, ...],
    python: str | None,
    machine: str | None,
    assume_gpu: str | None,
    command: tuple[str, ...],
    as_json: bool,
    **flags: object,
) -> int:
    """Print the largest batch per GPU for each sequence length and method.

    --seq-len, --method and --quant narrow the table; the job's other settings apply to all of it.
    With no GPU, it prints how many of each common card the job needs.

    \b
    Examples:
      preflight fit --model qwen2.5-7b
      preflight fit --model llama-3.1-8b --quant 4bit --loss liger --assume-gpu "RTX 4090"

    Exit status: 0 something fits, 1 nothing does, 2 bad input, 3 unknown, 4 a fault in preflight.
    """
    gathered = gather(flags, configs, Where(python, machine, assume_gpu, own_interpreter), command or None)
    table = fit_table(gathered, command_text(command or None))
    show(json.dumps(fit_to_json(table), indent=2) if as_json else fit_text(table, detect_console()))
    return STATUS_BY_VERDICT[table.verdict]
