"""The job that a trainer's own command would start, from its config, its arguments and its variables."""

from __future__ import annotations

import os

from preflight.base.errors import InputError
from preflight.base.gaps import not_modelled, unread
from preflight.job.command.earlier_files import not_written_yet
from preflight.job.command.names import CONFIG_SUFFIXES
from preflight.job.command.options import options_as_written, read_arguments
from preflight.job.command.record import Launch
from preflight.job.command.shell import UNKNOWN as UNKNOWN_TEXT
from preflight.job.command.unknown_words import is_open
from preflight.job.configs import read_arguments as read_flags_as_keys
from preflight.job.configs import read_config
from preflight.job.formats.keys import read_keys
from preflight.job.formats.reading import Reading, plain_key
from preflight.job.layer import Decision, Request
from preflight.job.record import COMMAND, FROM_COMMAND, Origin
from preflight.job.script.parsers import UNKNOWN
from preflight.trainers import trainer_named

UNKNOWN_FOLDER = ".../"


def read_trainer_job(launch: Launch) -> Request:
    trainer, spec = launch.trainer, trainer_named(launch.trainer)
    arguments = read_arguments(launch.words)
    overrides = {key: value for key, value in arguments.values.items() if value is not UNKNOWN}
    overrides.pop("config", None)
    words = (*arguments.texts.get("config", ()), *launch.words[:1], *arguments.positional)
    typed = next((word for word in words if word.lower().endswith(CONFIG_SUFFIXES) and "=" not in word), None)
    if typed is None and not launch.words:
        instead = f"there is no {launch.mistaken}, and " if launch.mistaken else ""
        raise InputError(f"{instead}{launch.command} needs a config file or arguments")
    path = typed and _config_path(typed, launch)
    source = FROM_COMMAND._replace(key=spec.flag_start)
    if path:
        request = read_config(path, trainer, overrides, start=launch.folder, is_parsed=True)
    else:
        request = read_flags_as_keys(overrides, source, trainer, start=launch.folder, is_parsed=True)
    if feature := spec.stand_ins.get(launch.command):
        request = request.with_notes(not_modelled(feature, only_saves=True))
    unknown = [key for key, value in arguments.values.items() if value is UNKNOWN]
    lacks_config = not path and (typed is not None or "config" in unknown)
    # The command replaces the config's value, and no default applies.
    replaced = {row.setting for row in spec.keys if row.setting and row.name in unknown}
    undecided = {row.setting for row in spec.keys if row.setting and lacks_config} | replaced
    request = request._replace(
        layer={name: said for name, said in request.layer.items() if name not in replaced},
        unread={**request.unread, **dict.fromkeys(sorted(undecided), COMMAND)},
    ).with_notes(*([not_written_yet(typed)] if typed and not path else []))

    for key in (row.name for row in spec.keys if row.setting == "model" and row.name in unknown):
        request = _with_model_named(arguments.texts[key][-1], source._replace(key=source.key + key), request)

    environment = launch.environment
    variables = {row.name: environment[row.name] for row in spec.variables if row.name in environment}
    reading = Reading(variables, Origin("command", "the environment"), start=launch.folder)
    read_keys(spec.variables, reading)
    request = request.overridden_by(reading.request())

    origin = Origin("command", COMMAND, launch.command)
    request.layer["trainer"] = Decision(trainer, origin)
    if task := spec.commands[launch.command]:
        request.layer["objective"] = Decision(task, origin)
    given = [plain_key(key) for key in unknown if key not in launch.optional]
    invocation = request.invocation._replace(
        program=launch.command,
        mistaken=launch.mistaken,
        launcher=launch.launcher or ("python" if launch.is_module else "srun" if "srun" in launch.prefixes else ""),
        values={key: value for key, value in request.invocation.values.items() if key not in unknown},
        typed=tuple(dict.fromkeys((*request.invocation.typed, *given))),
        unread=tuple(dict.fromkeys((*request.invocation.unread, *given))),
        optional=tuple(map(plain_key, launch.optional)),
        is_open=lacks_config or is_open(arguments),
        options=options_as_written(launch.words, typed),
        variables={name: "" if UNKNOWN_TEXT in value else value for name, value in variables.items()},
    )
    return request._replace(invocation=invocation)


def _with_model_named(path: str, origin: Origin, request: Request) -> Request:
    """Return the request with the model whose folder has a known name, in a place that only the shell knows."""
    name = path.rstrip("/").rpartition("/")[2]
    if UNKNOWN_TEXT in name or not name:
        return request
    gap = unread("command", f"only the shell knows where {name[:100]} is", "Name its folder with --model.")
    return request.overridden_by(Request({"model": Decision(f"{UNKNOWN_FOLDER}{name}", origin)}, gaps=(gap,)))


def _config_path(typed: str, launch: Launch) -> str | None:
    """Return the config's path, or None if it can't be read yet. This folder stands in for an unknown one."""
    guess = typed.replace(UNKNOWN_TEXT, os.curdir)
    is_in_doubt = UNKNOWN_TEXT in typed or launch.may_get(guess)
    return None if is_in_doubt and not os.path.isfile(launch.path(guess)) else launch.path(guess)
