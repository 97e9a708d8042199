"""The job of a command that runs a script: its arguments, over the configs that they name, over the script."""

from __future__ import annotations

import os
import re
from typing import Any, Iterator, Mapping, NamedTuple

from preflight.base import gaps
from preflight.base.errors import InputError
from preflight.job.command.names import (
    CONFIG_SUFFIXES,
    LOOSE_NAMES,
    argument_in,
    names_config,
    read_by_name,
    read_defaults,
)
from preflight.job.command.options import Arguments, read_arguments
from preflight.job.command.record import Launch
from preflight.job.command.shell import UNKNOWN as UNKNOWN_TEXT
from preflight.job.command.train_args import script_arguments, train_arguments
from preflight.job.configs import read_config
from preflight.job.formats.documents import read_document
from preflight.job.formats.keys import Situation, defaults_of
from preflight.job.layer import Decision, Layer, Request
from preflight.job.notebook.cells import SUFFIX
from preflight.job.record import FROM_COMMAND, Origin
from preflight.job.script.parsers import UNKNOWN, Invocation
from preflight.job.script.reading import OF_THE_TRAINER, RUN_BESIDE, Script, read_script, unread
from preflight.job.script.sources import Sources
from preflight.job.settings import SETTING_BY_KEY
from preflight.machine.record import Machine
from preflight.trainers import PLAIN_TRAINER, trainer_named

_PART_LENGTH = re.compile(r"^(?:max_(?:source|target|input|output|src|tgt)_len(?:gth)?|(?:source|target)_max_len)$")
_SWITCHES_ON = ("gradient_checkpointing_enable()", "prepare_model_for_kbit_training()")


class ScriptJob(NamedTuple):
    request: Request
    script: Script


def read_script_job(
    launch: Launch, configs: Request, environment: Mapping[str, str | None], machine: Machine
) -> ScriptJob:
    """Return the job of a command that runs a script. `configs` are those given to preflight itself."""
    arguments = read_arguments(launch.words)
    script, name = _script(launch, arguments, environment, machine)
    if launch.script.lower().endswith(SUFFIX):
        arguments = read_arguments(())  # they are a cell of the notebook
    given = {name: _from_its_folder(value, launch) for name, value in arguments.values.items()}
    trainer = script.layer["trainer"].value if "trainer" in script.layer else None
    known = {key: value for key, value in given.items() if value is not UNKNOWN}
    passed = {key: _from_its_folder(value, launch) for key, value in script_arguments(script).items()}

    script = script._replace(unknown=script.unknown.union(_settings_of(passed)))
    request, flowed = _own_request(script, name, passed, given, trainer)
    request.layer.update(_loading_defaults(script, request.layer, machine))
    named = list(_named_configs(launch, arguments, script, trainer))
    for config in (configs, *named):
        request = request.overridden_by(config)
    in_files = request.train_args
    by_name = read_by_name({**_other_lengths(script, known), **known}, FROM_COMMAND, trainer, script.defaults)
    request = request.overridden_by(by_name._replace(layer=_not_overruled(by_name.layer, flowed, script)))
    request.layer.update({setting: said for setting, said in flowed.items() if _is_final(setting, said)})

    if script.has_more_arguments and not in_files:
        reason = f"{name} works out its training arguments as it runs"
        request = request.with_notes(gaps.unread("script", reason, "Pass them in a file, with --config."))
    unread_settings = {*script.unknown, *_settings_of(given)}
    if any(config.gaps and not config.layer for config in named):
        unread_settings.update(OF_THE_TRAINER)
    request = request._replace(
        train_args=train_arguments(in_files, given, passed, script, machine, trainer),
        skipped=tuple(dict.fromkeys(request.skipped)),
        # A feature that the command asks for is seen again in the script.
        gaps=tuple({gap.leaves_out or gap.reason: gap for gap in script.gaps + request.gaps}.values()),
        unread=dict.fromkeys(unread_settings, name),
        invocation=script.invocation,
        files=(),
    )
    if script.session and (script.session.has_magics or launch.script.lower().endswith(SUFFIX)):
        from preflight.job.notebook.places import as_in_a_notebook

        request = as_in_a_notebook(request, launch, script.session.folder, script.cell_of_key)
    return ScriptJob(request, script)


def _script(
    launch: Launch, arguments: Arguments, environment: Mapping[str, str | None], machine: Machine
) -> tuple[Script, str]:
    def read_file(typed: str) -> Mapping[str, Any] | None:
        return read_document(launch.path(typed)) if os.path.isfile(launch.path(typed)) else None

    typed = launch.script.replace(UNKNOWN_TEXT, ".")
    start, name = launch.folder or os.curdir, os.path.basename(typed)
    path = (
        Sources([start]).find(f"{typed}.__main__") or Sources([start]).find(typed)
        if launch.is_module
        else launch.path(typed)
    )
    if path is None or not os.path.isfile(path):
        return unread(f"{name} is not here", RUN_BESIDE), name
    words = tuple(None if UNKNOWN_TEXT in word else word for word in launch.words)
    folders = [start if launch.is_module else os.path.dirname(path), os.path.join(start, "src"), start]
    invocation = Invocation(words, arguments.texts, arguments.values, environment, read_file, machine)
    return read_script(path, folders, invocation, machine), os.path.basename(path)


def _own_request(
    script: Script, name: str, passed: Mapping[str, Any], given: Mapping[str, Any], trainer: str | None
) -> tuple[Request, Layer]:
    """Return what the script says, and the part of it that was seen to reach a library."""
    known = {key: value for key, value in passed.items() if value is not UNKNOWN and key != "model_init_kwargs"}
    # The command and its configs report the keys that the script has only parsed from them.
    parsed = [key for key, source in script.arguments.items() if source and source.argument == key]
    configured = read_by_name(known, Origin("script", name), trainer, (*script.defaults, *script.declared, *parsed))
    flowed = dict(script.layer)
    for setting, said in configured.layer.items():
        source = script.arguments.get(said.origin.key)
        if source and source.argument:
            origin = FROM_COMMAND if source.argument in given else Origin("script", name)
            said = Decision(said.value, origin._replace(key=f"--{source.argument}"))
        is_settled = setting in flowed and flowed[setting].origin.is_given and flowed[setting].value is not False
        is_off_but_doubted = said.value is False and setting in script.unknown
        if not (is_settled or is_off_but_doubted):
            flowed[setting] = said

    layer = dict(flowed)
    unsaid = {key: value for key, value in script.defaults.items() if key not in given}
    for setting, said in read_defaults(unsaid, name, trainer).layer.items():
        is_in_doubt = setting in script.unknown and argument_in(said.origin) in LOOSE_NAMES and setting != "model"
        if is_in_doubt or setting in script.left_to_library or (setting in flowed and flowed[setting].origin.is_given):
            continue
        # A default that the script then works on is only the likeliest value.
        is_reworked = setting in script.unknown and setting not in ("model", "seq_len") and "model" in script.layer
        layer[setting] = Decision(said.value, Origin("assumed", name)) if is_reworked else said
    skipped = tuple(skip for skip in configured.skipped if skip.id != "data")  # the command's own reading says so
    return configured._replace(layer=layer, train_args={}, skipped=skipped), flowed


def _loading_defaults(script: Script, layer: Layer, machine: Machine) -> Layer:
    """Return transformers' and peft's defaults for a script that loads the model itself, whatever trains it."""
    if "trainer" in layer and not trainer_named(layer["trainer"].value).prepares_adapters:
        return {}  # its own defaults are those
    situation = Situation({name: said.value for name, said in layer.items()}, machine)
    defaults = defaults_of(trainer_named(PLAIN_TRAINER).keys, situation, PLAIN_TRAINER)
    return {name: said for name, said in defaults.items() if name in script.left_to_library and name not in layer}


def _other_lengths(script: Script, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the script's default lengths of the prompt and the answer, if the command gives one of them.

    The other one then keeps its default.
    """
    is_one_given = any(_PART_LENGTH.search(name) for name in given)
    return {name: value for name, value in script.defaults.items() if is_one_given and _PART_LENGTH.search(name)}


def _not_overruled(by_name: Layer, flowed: Layer, script: Script) -> Layer:
    """Return the settings read from arguments' names that the script doesn't overrule.

    It overrules one if it is seen to take that setting from another argument, or to use the argument for something
    else.
    """
    used = {argument_in(said.origin) for said in flowed.values()}

    def is_overruled(setting: str, argument: str) -> bool:
        own = flowed.get(setting)
        if own is None or not own.origin.is_given:
            is_derived = setting == "batch_size" and script.arguments.get("per_device_train_batch_size", True) is None
            return argument in LOOSE_NAMES and (setting in script.left_to_library or is_derived)
        return argument in LOOSE_NAMES or bool(argument_in(own.origin)) or argument in used

    return {name: said for name, said in by_name.items() if not is_overruled(name, argument_in(said.origin))}


def _is_final(setting: str, said: Decision) -> bool:
    """Return whether nothing overrides this decision of the script's.

    Checkpointing that a call has switched on stays on, whatever the trainer is told. A config's keys only hint at the
    task and the trainer, which the script's classes tell.
    """
    if setting in ("objective", "trainer") and said.origin.key.endswith("()"):
        return True
    return said.origin.kind == "command" or (setting == "gradient_checkpointing" and said.origin.key in _SWITCHES_ON)


def _settings_of(arguments: Mapping[str, Any]) -> Iterator[str]:
    for key in (key for key, value in arguments.items() if value is UNKNOWN):
        if key in ("fp16", "bf16"):
            yield "mixed_precision"
        elif key in SETTING_BY_KEY:
            yield SETTING_BY_KEY[key].name


def _from_its_folder(value: Any, launch: Launch) -> Any:
    is_path = launch.folder and isinstance(value, str) and value and os.path.exists(launch.path(value))
    return launch.path(value) if is_path else value


def _named_configs(launch: Launch, arguments: Arguments, script: Script, trainer: str | None) -> Iterator[Request]:
    values = {**script.defaults, **arguments.values}
    typed = [word for word in arguments.positional if word.lower().endswith(CONFIG_SUFFIXES)]
    for path in (*typed, *(value for name, value in values.items() if names_config(name, value))):
        if UNKNOWN_TEXT in path or not os.path.isfile(launch.path(path)):
            shown = os.path.basename(path.replace(UNKNOWN_TEXT, ""))
            yield Request(
                {}, gaps=(gaps.unread("command", f"{shown} is not here, so its settings were not read", RUN_BESIDE),)
            )
            continue
        if path not in typed:  # which may as well be data
            read_document(launch.path(path))  # the script would stop at a config that can't be parsed
        try:
            yield read_config(launch.path(path), trainer or PLAIN_TRAINER, taken=script.defaults)
        except InputError as error:
            yield Request({}, gaps=(gaps.unread("command", f"left out of the check: {error}", gaps.RUN_IT),))
