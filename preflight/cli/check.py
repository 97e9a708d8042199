"""`preflight check`."""

from __future__ import annotations

import click

from preflight.check.gather import Where
from preflight.check.run import rehearsal_asked, run_check
from preflight.cli.grouped import TakesCommand
from preflight.cli.options import (
    STATUS_BY_VERDICT,
    ignore_option,
    job_on_a_machine,
    matrix_option,
    strict_option,
)
from preflight.cli.progress import Progress
from preflight.cli.reporting import Reporting, report_options


@click.command(cls=TakesCommand, short_help="Judge a job, or the environment alone.")
@job_on_a_machine
@click.option("--rehearse", is_flag=True, help="Also run the job for real, small, with random weights.")
@click.option("--rehearse-timeout", metavar="SECONDS", help="Stop the rehearsal after this long. By default, 600.")
@report_options
@strict_option
@ignore_option
@matrix_option
@click.pass_obj
def check(
    own_interpreter: bool,
    /,
    configs: tuple[str, ...],
    python: str | None,
    machine: str | None,
    assume_gpu: str | None,
    command: tuple[str, ...],
    as_json: bool,
    rehearse: bool,
    rehearse_timeout: str | None,
    markdown: bool,
    output: str | None,
    strict: bool,
    ignore: list[str],
    matrices: tuple[str, ...],
    verbose: bool,
    **flags: object,
) -> int:
    """Say whether a job will load and train, and what to change if not. With no model, judge the environment alone.

    \b
    Examples:
      preflight check --model chatglm2-6b --quant 4bit
      preflight check -- python train.py --model_name_or_path ./my-model --bf16
      preflight check --model ./my-model --config train_args.json
      preflight check --model qwen2.5-7b --quant 4bit --assume-gpu "RTX 3060"
      preflight check --config qlora.yaml --markdown
      preflight check --machine report.json --batch-size 1

    Exit status: 0 go, 1 no-go, 2 bad input, 3 unknown, 4 a fault in preflight.
    """
    reporting = Reporting(as_json, markdown, output, verbose)
    reporting.refuse_bad_options(command, [*configs, *matrices, *([machine] if machine else [])])
    where = Where(python, machine, assume_gpu, own_interpreter)
    progress = Progress()
    report = run_check(
        flags,
        configs,
        where,
        command=command or None,
        ignore=ignore,
        strict=strict,
        matrix_files=matrices,
        rehearse=rehearsal_asked(rehearse, rehearse_timeout, progress),
    )
    progress.clear()
    reporting.show(report)
    return STATUS_BY_VERDICT[report.verdict]
