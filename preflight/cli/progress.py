"""Showing a rehearsal's progress on standard error, so that standard output holds only the report."""

from __future__ import annotations

import sys
import time

import click

_LINE_WIDTH = 50


class Progress:
    """A display of a rehearsal's progress.

    A terminal gets one line that is redrawn, and a log one line for each stage.
    """

    def __init__(self, verb: str = "Rehearsing") -> None:
        self._verb = verb
        self._started = time.monotonic()
        self._shown = ""

    def __call__(self, activity: str) -> None:
        is_terminal = sys.stderr.isatty()
        text = f"{self._verb}: {activity}" + (f" ({time.monotonic() - self._started:.0f} s)" if is_terminal else "")
        if text != self._shown:
            click.echo(f"\r{text:<{_LINE_WIDTH}}" if is_terminal else text, err=True, nl=not is_terminal)
            self._shown = text

    def clear(self) -> None:
        if self._shown and sys.stderr.isatty():
            click.echo(f"\r{'':<{_LINE_WIDTH}}\r", err=True, nl=False)
