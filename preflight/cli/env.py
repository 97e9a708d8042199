"""`preflight env`."""

from __future__ import annotations

import json

import click

from preflight.base.privacy.scrub import scrubbed
from preflight.check.gather import Where, gather_machine
from preflight.cli.options import python_option
from preflight.cli.output import detect_console, show
from preflight.machine.snapshot import machine_to_json
from preflight.report.machine import machine_text


@click.command(short_help="Describe this machine.")
@python_option
@click.option("--json", "as_json", is_flag=True, help="Print the file that `check --machine` reads.")
@click.pass_obj
def env(own_interpreter: bool, /, python: str | None, as_json: bool) -> int:
    """Describe this machine: its GPUs, driver, CUDA runtimes and libraries.

    \b
    Examples:
      preflight env
      preflight env --json > machine.json
    """
    machine = gather_machine(Where(python, own_interpreter=own_interpreter))
    show(
        json.dumps(scrubbed(machine_to_json(machine)), indent=2) if as_json else machine_text(machine, detect_console())
    )
    return 0
