"""The options with which `check` and `try` print and save a report."""

from __future__ import annotations

import json
import os
from typing import Iterable, NamedTuple, Sequence

import click

from preflight.base.errors import InputError
from preflight.base.files import write_atomically
from preflight.cli.options import Callback, refuse_to_overwrite
from preflight.cli.output import detect_console, show
from preflight.report.record import Report
from preflight.report.terminal import report_text


def report_options(callback: Callback) -> Callback:
    decorators = (
        click.option("--json", "as_json", is_flag=True, help="Print the report as JSON."),
        click.option("--markdown", is_flag=True, help="Print the report as a folded block to paste in an issue."),
        click.option(
            "-o", "--output", metavar="FILE", help="Also save the report: as JSON, or as Markdown in a .md file."
        ),
        click.option("-v", "--verbose", is_flag=True, help="Show sources, what passed, and why checks were skipped."),
    )
    for decorate in reversed(decorators):
        callback = decorate(callback)
    return callback


class Reporting(NamedTuple):
    as_json: bool = False
    markdown: bool = False
    output: str | None = None
    verbose: bool = False

    def refuse_bad_options(self, command: Sequence[str], inputs: Iterable[str]) -> None:
        if self.as_json and self.markdown:
            raise InputError("--json and --markdown each take standard output; give only one")
        if self.output is not None:
            named = [word.rpartition("=")[2] for text in command for word in (text, *text.split())]
            refuse_to_overwrite(self.output, [*inputs, *named])

    def save(self, report: Report) -> None:
        if self.output is not None:
            suffix = os.path.splitext(self.output)[1].lower()
            is_markdown = suffix in (".md", ".markdown") or (self.markdown and suffix != ".json")
            write_atomically(self.output, _document(report, markdown=is_markdown) + "\n")

    def show(self, report: Report) -> None:
        """Save and print the report. If its rehearsal was interrupted, raise KeyboardInterrupt afterwards."""
        self.save(report)
        if self.as_json or self.markdown:
            show(_document(report, markdown=self.markdown))
        else:
            show(report_text(report, detect_console(verbose=self.verbose)))
        if report.rehearsal and report.rehearsal.interrupted:
            raise KeyboardInterrupt


def _document(report: Report, *, markdown: bool) -> str:
    return report.to_markdown() if markdown else json.dumps(report.to_dict(), indent=2)
