"""`preflight check`."""

from __future__ import annotations

import json
import os

import click

from preflight.base.errors import InputError
from preflight.base.files import write_atomically
from preflight.check.gather import Where
from preflight.check.run import rehearsal_asked, run_check
from preflight.cli.grouped import TakesCommand
from preflight.cli.options import (
    STATUS_BY_VERDICT,
    ignore_option,
    job_on_a_machine,
    matrix_option,
    refuse_to_overwrite,
    strict_option,
)
from preflight.cli.output import detect_console, show
from preflight.cli.progress import Progress
from preflight.report.record import Report
from preflight.report.terminal import report_text


@click.command(cls=TakesCommand, short_help="Judge a job, or the environment alone.")
@job_on_a_machine
@click.option("--rehearse", is_flag=True, help="Also run the job for real, small, with random weights.")
@click.option("--rehearse-timeout", metavar="SECONDS", help="Stop the rehearsal after this long. By default, 600.")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
@click.option("--markdown", is_flag=True, help="Print the report as a folded block to paste in an issue.")
@click.option("-o", "--output", metavar="FILE", help="Also save the report: as JSON, or as Markdown in a .md file.")
@strict_option
@ignore_option
@matrix_option
@click.option("-v", "--verbose", is_flag=True, help="Show sources, what passed, and why checks were skipped.")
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
    if as_json and markdown:
        raise InputError("--json and --markdown each take standard output; give only one")
    if output is not None:
        named = [word.rpartition("=")[2] for text in command for word in (text, *text.split())]
        refuse_to_overwrite(output, [*configs, *matrices, *named, *([machine] if machine else [])])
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
    if output is not None:
        suffix = os.path.splitext(output)[1].lower()
        is_markdown = suffix in (".md", ".markdown") or (markdown and suffix != ".json")
        write_atomically(output, _document(report, markdown=is_markdown) + "\n")
    if as_json or markdown:
        show(_document(report, markdown=markdown))
    else:
        show(report_text(report, detect_console(verbose=verbose)))
    if report.rehearsal and report.rehearsal.interrupted:
        raise KeyboardInterrupt
    return STATUS_BY_VERDICT[report.verdict]


def _document(report: Report, *, markdown: bool) -> str:
    return report.to_markdown() if markdown else json.dumps(report.to_dict(), indent=2)
