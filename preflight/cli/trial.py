"""`preflight try`."""

from __future__ import annotations

from typing import Any

import click

from preflight.base.errors import InputError
from preflight.check.gather import Where
from preflight.check.run import run_check
from preflight.cli.grouped import TakesCommand
from preflight.cli.options import STATUS_BY_VERDICT, ignore_option, matrix_option, strict_option
from preflight.cli.progress import Progress
from preflight.cli.reporting import Reporting, report_options
from preflight.rehearsal.trial.run import Try


@click.command("try", cls=TakesCommand, short_help="Run your own command for two steps, on a model cut short.")
@click.argument("command", nargs=-1, metavar="-- TRAINING COMMAND")
@click.option("--timeout", metavar="SECONDS", help="End the trial after this long. By default, 600.")
@report_options
@strict_option
@ignore_option
@matrix_option
@click.pass_obj
def trial(
    own_interpreter: bool,
    /,
    command: tuple[str, ...],
    timeout: str | None,
    strict: bool,
    ignore: list[str],
    matrices: tuple[str, ...],
    **shown: Any,
) -> int:
    """Check a command, then run it for two steps on a model cut short, without changing any of your files.

    \b
    Examples:
      preflight try -- llamafactory-cli train qwen3_lora_sft.yaml
      preflight try -- python train.py --bf16

    Exit status: 0 go, 1 no-go, 2 bad input, 3 unknown, 4 a fault in preflight.
    """
    if not command:
        raise InputError("give the training command: preflight try -- python train.py ...")
    reporting, progress = Reporting(**shown), Progress("Trying")
    reporting.refuse_bad_options(command, matrices)
    report = run_check(
        {},
        (),
        Where(own_interpreter=own_interpreter),
        command=command,
        ignore=ignore,
        strict=strict,
        matrix_files=matrices,
        rehearse=Try(command, timeout, progress, lambda text: click.echo(f"preflight: {text}", err=True)),
        any_program=True,
    )
    progress.clear()
    reporting.show(report)
    return STATUS_BY_VERDICT[report.verdict]
