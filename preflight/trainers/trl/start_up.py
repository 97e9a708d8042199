"""What TRL's commands do between reading their config and making the trainer, and what depends on the class."""

from __future__ import annotations

import os
from typing import Any, Mapping

from preflight.base.errors import InputError
from preflight.job.command.launch import Launch
from preflight.job.command.options import read_arguments
from preflight.job.formats.documents import read_document
from preflight.job.formats.keys import Situation
from preflight.job.formats.reading import Reading, is_off
from preflight.job.formats.splits import CHAT, SHAREGPT
from preflight.job.invocation import Invocation, NamedFile, Refusal
from preflight.job.layer import Decision, Layer, Request
from preflight.job.record import FROM_COMMAND, Origin
from preflight.job.values import number_in
from preflight.machine.packages import presence
from preflight.machine.record import Machine
from preflight.trainers.training_rules import expect_checkpoint, expect_deepspeed_file
from preflight.trainers.trl import SPEC
from preflight.trainers.trl.classes import class_of
from preflight.trainers.trl.datasets import Loader, splits_of_command, splits_of_script
from preflight.trainers.trl.keys import LAUNCHER_KEYS
from preflight.trainers.trl.releases import DROPS_LAUNCHER_OPTIONS, DROPS_LOADING_OPTIONS, DROPS_MODEL_CONFIG, is_in

_LOADING_SETTINGS = ("quant", "dtype", "attn", "double_quant")
_USUAL_PROMPT = 512  # tokens; the limit of the releases that had one


def started(launch: Launch, machine: Machine) -> Launch:
    """Return the launch with its config's `env` section, and with the options that the command hands to a launcher."""
    arguments = read_arguments(launch.words)
    config = _config_of(launch, arguments.values.get("config"))
    if isinstance(config.get("env"), dict):
        variables = {str(name): str(value) for name, value in config["env"].items()}
        launch = launch._replace(variables={**launch.variables, **variables})
    if (
        launch.launcher
        or launch.is_module
        or launch.script
        or is_in(machine, class_of(launch.command), DROPS_LAUNCHER_OPTIONS)
    ):
        return launch
    options = {key: str(config[key]) for key in LAUNCHER_KEYS if config.get(key) not in (None, False)}
    options.update({name: " ".join(texts) for name, texts in arguments.texts.items()})
    if _is_unknown_preset(options.get("accelerate_config", ""), launch):
        del options["accelerate_config"]
    return launch._replace(options=options)


def _config_of(launch: Launch, path: object) -> Mapping[str, Any]:
    try:
        return read_document(launch.path(path)) if isinstance(path, str) else {}
    except InputError:
        return {}  # the job's own reading of it says why


def _is_unknown_preset(name: object, launch: Launch) -> bool:
    is_name = isinstance(name, str) and name.replace("-", "_").isidentifier()
    return is_name and name not in SPEC.launcher_presets and not os.path.isfile(launch.path(str(name)))


def completed(request: Request, launch: Launch, machine: Machine) -> Request:
    """Return the request with the defaults of its class, and with what its data and its other files are like."""
    invocation = _with_shortened_keys(request.invocation)
    name, values = class_of(invocation.program), invocation.values
    typed = {key: values[key] for key in invocation.typed if key in values}
    reading = Reading(values, Origin("file", invocation.file) if invocation.file else FROM_COMMAND, typed)
    loader, layer = Loader(reading, launch.path), dict(request.layer)
    if invocation.call:
        splits = tuple(splits_of_script(loader, invocation.call.keywords, os.path.basename(launch.script)))
    else:
        is_known = not invocation.is_open and not any(key.startswith("dataset") for key in invocation.unread)
        evaluates = not is_off(values.get("eval_strategy") or values.get("evaluation_strategy"))
        can_stream = is_in(machine, name, {"DPO": "0.19-"}) or is_in(machine, name, "0.22-")
        splits = tuple(splits_of_command(loader, evaluates=evaluates, can_stream=can_stream)) if is_known else ()
        _look_at_files(reading, launch, machine)
        layer = _as_its_script_loads(layer, reading, name, machine)
        if not os.path.isfile(os.path.join(launch.path(str(reading.get("model_name_or_path"))), "adapter_config.json")):
            layer.setdefault("method", Decision("full", Origin("library", "trl", "use_peft")))  # whatever lora_r says
    if "seq_len" not in layer and "seq_len" not in request.unread:
        layer.update(_default_length(name, values, machine))

    # The key names no column that is read where the rows are conversations, or prompts with completions.
    has_no_text = any({"prompt", CHAT, SHAREGPT} & {*split.columns, *split.columns.values()} for split in splits)
    train_args = {**request.train_args, "dataset_text_field": None} if has_no_text else request.train_args
    return request._replace(
        layer=layer,
        train_args=train_args if "dataset_text_field" in request.train_args else request.train_args,
        invocation=invocation._replace(splits=splits, refusals=(*invocation.refusals, *reading.refusals)),
        files=(*request.files, *reading.files),
    )


def _with_shortened_keys(invocation: Invocation) -> Invocation:
    """Return the invocation as an open one if a flag may be the start of a key's name, which argparse takes for it."""
    unknown = tuple(key for key in invocation.typed if key in invocation.unread)
    names = {row.name for row in SPEC.keys}
    is_shortened = any(name.startswith(key) for key in unknown if key not in names for name in names)
    return invocation._replace(is_open=invocation.is_open or is_shortened)


def _look_at_files(reading: Reading, launch: Launch, machine: Machine) -> None:
    expect_deepspeed_file(reading)
    if is_in(machine, "", "1.14-"):
        expect_checkpoint(reading, launch.path)
    template = reading.get("chat_template_path")
    if isinstance(template, str) and template.endswith((".jinja", ".j2")):
        reading.expect_file("chat_template_path", template)
    if _is_unknown_preset(reading.get("accelerate_config"), launch):
        message = f"{reading.place('accelerate_config')} is neither a file nor one of TRL's own configs."
        reading.refusals.append(Refusal("value", message, f"Give one of {', '.join(SPEC.launcher_presets)}."))
    functions = reading.get("reward_funcs")
    for dotted in functions if isinstance(functions, list) else [functions]:
        if isinstance(dotted, str) and "." in dotted:
            _look_for_function(reading, dotted, launch, machine)


def _look_for_function(reading: Reading, dotted: str, launch: Launch, machine: Machine) -> None:
    """Note a reward function that can't be imported from the job's folder."""
    module, _, function = dotted.rpartition(".")
    path = f"{module.replace('.', '/')}.py"
    may_be_elsewhere = presence(machine, module) is not False or "PYTHONPATH" in {**os.environ, **launch.variables}
    if os.path.isfile(launch.path(path)):
        with open(launch.path(path), "rb") as file:
            source = file.read(2**22)
        if function.encode() not in source and b"import *" not in source and b"__getattr__" not in source:
            message = f"{reading.place('reward_funcs')} names {dotted}, and {path} has no {function}."
            reading.refusals.append(Refusal("value", message, "Name it as MODULE.FUNCTION, with no .py."))
    elif module.isidentifier() and not os.path.isdir(launch.path(module)) and not may_be_elsewhere:
        reading.files.append(NamedFile(reading.place("reward_funcs"), path))


def _as_its_script_loads(layer: Layer, reading: Reading, name: str, machine: Machine) -> Layer:
    """Return the settings without those that the command's script doesn't pass on, and with its own defaults."""
    if is_in(machine, name, DROPS_LOADING_OPTIONS):
        layer = {key: said for key, said in layer.items() if "model_init_kwargs." not in said.origin.key}
        for setting, key in (("dtype", "torch_dtype"), ("dtype", "dtype"), ("attn", "attn_implementation")):
            reading.take(setting, key)
    layer = {**reading.layer, **layer}
    if is_in(machine, name, DROPS_MODEL_CONFIG):
        is_kept = {key: key not in _LOADING_SETTINGS or "model_init_kwargs." in layer[key].origin.key for key in layer}
        layer = {key: said for key, said in layer.items() if is_kept[key]}
    elif is_in(machine, name, "0.26-0.26"):  # its scripts pass None, where the trainer's own default is "auto"
        dtype = "auto" if Situation({}, machine).at_least("transformers", 5) else "fp32"
        layer.setdefault("dtype", Decision(dtype, Origin("library", "transformers", "dtype")))
    return layer


def _default_length(name: str, values: Mapping[str, Any], machine: Machine) -> Layer:
    """Return the length for a class whose task doesn't tell it. Where prompts have no limit, it is a guess."""
    if is_in(machine, name, {"BCO CPO PRM": "0.14-", "GKD GOLD TPO IWOPD": "-", "Distillation": "-1.9"}):
        return {"seq_len": Decision(1024, Origin("library", "trl", "max_length"))}
    if is_in(machine, name, {"BCO CPO OnlineDPO": "-"}):
        return {"seq_len": Decision(512, Origin("library", "trl", "max_length"))}
    if not is_in(machine, name, {"GRPO": "-", "RLOO": "0.22-", "Distillation": "-"}):
        return {}
    completion = number_in(values.get("max_completion_length", 512 if is_in(machine, name, "1.10-") else 256))
    prompt = number_in(values.get("max_prompt_length") or _USUAL_PROMPT)
    is_limited = is_in(machine, name, {"GRPO": "-0.25", "RLOO": "-0.26"}) and values.get("max_prompt_length", True)
    origin = Origin("library", "trl", "max_completion_length") if is_limited else Origin("assumed")
    return {"seq_len": Decision(int(prompt + completion), origin)} if 0 < prompt + completion < 2**24 else {}
