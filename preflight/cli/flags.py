"""The job's flags, made from the table of settings."""

from __future__ import annotations

from typing import Callable

import click

from preflight.job.settings import SETTING_BY_KEY, SETTINGS
from preflight.job.values import Paths, Switch


def job_options(command: Callable[..., int]) -> Callable[..., int]:
    """Add the job's flags to a command.

    Values stay text, and None where not given: the table reads them, as it does for the API and for files.
    """
    for setting in reversed(SETTINGS):
        if isinstance(setting.kind, Switch):
            both_forms = f"{setting.flag}/{setting.flag.replace('--', '--no-')}"
            command = click.option(both_forms, default=None, help=setting.help)(command)
        elif isinstance(setting.kind, Paths):
            command = click.option(
                setting.flag, metavar=setting.kind.metavar, multiple=True, callback=_none_if_empty, help=setting.help
            )(command)
        else:
            command = click.option(setting.flag, metavar=setting.kind.metavar, help=setting.help)(command)
    return command


def _none_if_empty(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> object:
    return values or None


def canonical_flag(typed: str) -> str:
    """Return a flag's standard spelling. `--batch_size` and `--per_device_train_batch_size` are both `--batch-size`."""
    key = typed.lower().replace("-", "_")
    setting = SETTING_BY_KEY.get(key)
    return (setting.name if setting else key).replace("_", "-")
