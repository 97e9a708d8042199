"""What follows from the words of a command that only the shell knows."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, Iterator, Mapping

from preflight.base.errors import InputError
from preflight.base.gaps import Gap, unread
from preflight.job.command.names import names_config
from preflight.job.command.options import Arguments, read_arguments
from preflight.job.command.record import Launch
from preflight.job.command.shell import UNKNOWN as UNKNOWN_TEXT
from preflight.job.formats.keys import read_keys, unknown_keys
from preflight.job.formats.reading import Reading, plain_key
from preflight.job.layer import Request
from preflight.job.record import FROM_COMMAND
from preflight.job.script.parsers import UNKNOWN
from preflight.machine.visible import VARIABLE
from preflight.trainers import trainer_named

_COUNT_OPTIONS = ("nproc_per_node", "nproc", "num_gpus", "num_accelerators", "include", "num_processes", "config_file")
_MOST_NAMED = 4


def is_open(arguments: Arguments) -> bool:
    """Return whether a word is unknown from its start, and so may be any number of options."""
    return UNKNOWN_TEXT in arguments.positional or any(UNKNOWN_TEXT in texts[1:] for texts in arguments.texts.values())


def unknown_count(launch: Launch, launcher: Request) -> list[str]:
    """Return the options and variables that decide the number of processes, where only the shell knows them."""
    names = [f"--{name}" for name in _COUNT_OPTIONS if UNKNOWN_TEXT in launch.options.get(name, "")]
    if "strategy" in launcher.layer and "gpus" not in launcher.layer:
        variables = (VARIABLE, "NPROC_PER_NODE") if launch.trainer and not launch.launcher else (VARIABLE,)
        names += [name for name in variables if UNKNOWN_TEXT in launch.variables.get(name, "")]
    return names + [f"some options of {launch.launcher}"] * (UNKNOWN_TEXT in launch.options)


def unknown_word_gaps(launch: Launch, request: Request, launcher: Request) -> Iterator[Gap]:
    """Yield a gap where the shell works out a word that may change the job. A script's reader follows its own."""
    arguments = read_arguments(launch.words)
    names = [name for name, value in arguments.values.items() if value is UNKNOWN]
    decisive = _decisive(names, launch.trainer, request.invocation.values) if launch.trainer and names else []
    decisive += [name for name in names if name == "deepspeed" or names_config(name, "any.json")]
    start = trainer_named(launch.trainer).flag_start if launch.trainer else "--"
    unknown = [*(start + plain_key(name) for name in dict.fromkeys(decisive)), *unknown_count(launch, launcher)]
    if unknown or is_open(arguments):
        what = ", ".join(unknown[:_MOST_NAMED]) or "some of the arguments"
        next_step = "Export its variables first, or write their values in the command."
        gap = unread("command", f"only the shell knows {what} in the command", next_step)
        yield gap._replace(leaves_out=what)


class _Watched(Reading):
    """A reading that notes each key that its readers look at."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__(config, FROM_COMMAND)
        self.looked_at: set[str] = set()

    def get(self, key: str) -> Any:
        self.looked_at.add(key)
        return super().get(key)


def _decisive(names: list[str], trainer: str, known: Mapping[str, Any]) -> list[str]:
    """Return those of these keys that aren't harmless to the trainer. The model has a gap of its own."""
    table, reading = trainer_named(trainer).keys, _Watched(known)
    with suppress(InputError):
        read_keys(table, reading)
    minor = {row.name for row in table if row.setting in ("output_dir", "model")}
    return [name for name in names if name in reading.looked_at - minor or unknown_keys(table, [name])]
