"""The job that a trainer's own command would start, from its config, its arguments and its variables."""

from __future__ import annotations

import os

from preflight.base.errors import InputError
from preflight.base.gaps import not_modelled
from preflight.job.command.launch import Launch
from preflight.job.command.names import CONFIG_SUFFIXES
from preflight.job.command.options import Arguments, read_arguments
from preflight.job.command.shell import UNKNOWN as UNKNOWN_TEXT
from preflight.job.configs import read_arguments as read_flags_as_keys
from preflight.job.configs import read_config
from preflight.job.formats.keys import read_keys
from preflight.job.formats.reading import Reading, plain_word
from preflight.job.layer import Decision, Request
from preflight.job.record import COMMAND, FROM_COMMAND, Origin
from preflight.job.script.parsers import UNKNOWN
from preflight.trainers import trainer_named


def read_trainer_job(launch: Launch) -> Request:
    trainer, spec = launch.trainer, trainer_named(launch.trainer)
    arguments = read_arguments(launch.words)
    overrides = {key: value for key, value in arguments.values.items() if value is not UNKNOWN}
    words = (overrides.pop("config", ""), *launch.words[:1], *arguments.positional)
    typed = next((str(word) for word in words if str(word).lower().endswith(CONFIG_SUFFIXES) and "=" not in word), None)
    if typed is None and not overrides:
        raise InputError(f"{launch.command} needs a config file or arguments")
    path = typed and launch.path(typed.replace(UNKNOWN_TEXT, "."))
    if path:
        request = read_config(path, trainer, overrides, start=launch.folder)
    else:
        request = read_flags_as_keys(overrides, FROM_COMMAND, trainer, start=launch.folder)
    if feature := spec.stand_ins.get(launch.command):
        request = request.with_notes(not_modelled(feature, only_saves=True))
    if any(row.setting == "model" and arguments.values.get(row.name) is UNKNOWN for row in spec.keys):
        request.layer.pop("model", None)  # the command replaces the config's

    environment = {**os.environ, **launch.variables}
    variables = {row.name: environment[row.name] for row in spec.variables if row.name in environment}
    reading = Reading(variables, Origin("command", "the environment"), start=launch.folder)
    read_keys(spec.variables, reading)
    request = request.overridden_by(reading.request())

    origin = Origin("command", COMMAND, launch.command)
    request.layer["trainer"] = Decision(trainer, origin)
    if task := spec.commands[launch.command]:
        request.layer["objective"] = Decision(task, origin)
    unknown = [plain_word(key) for key, value in arguments.values.items() if value is UNKNOWN]
    invocation = request.invocation._replace(
        program=launch.command,
        launcher=launch.launcher or ("python" if launch.is_module else "srun" if "srun" in launch.prefixes else ""),
        values={key: value for key, value in request.invocation.values.items() if key not in unknown},
        typed=tuple(dict.fromkeys((*request.invocation.typed, *unknown))),
        unread=tuple(dict.fromkeys((*request.invocation.unread, *unknown))),
        is_open=is_open(arguments),
        variables={name: "" if UNKNOWN_TEXT in value else value for name, value in variables.items()},
    )
    return request._replace(invocation=invocation)


def is_open(arguments: Arguments) -> bool:
    """Return whether a word is unknown from its start, and so may be any number of options."""
    return UNKNOWN_TEXT in arguments.positional or any(UNKNOWN_TEXT in texts[1:] for texts in arguments.texts.values())
