"""ms-swift's parser: HfArgumentParser, to which a config's keys are given as flags."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from preflight.libraries.parsers.record import BEHAVIOURS, NAMES
from preflight.trainers.parsing.rules import parser_refusals
from preflight.trainers.parsing.schema import Schema
from preflight.trainers.parsing.spec import Dialect, Parser, Registry
from preflight.trainers.parsing.used import used_in_training
from preflight.trainers.start import Start

if TYPE_CHECKING:
    from preflight.libraries.parsers.source import Source
    from preflight.libraries.readers import Topics

# Names and places are those of release 4, then 3, then 2.
_ARGUMENTS = ("arguments/__init__.py", "llm/argument/__init__.py", "llm/utils/argument.py")
_CLASSES = {
    "sft": ("SftArguments", "TrainArguments"),
    "pt": ("PretrainArguments", "TrainArguments", "PtArguments"),
    "rlhf": ("RLHFArguments",),
    "infer": ("InferArguments",),
    "export": ("ExportArguments",),
}
_DICTS = {
    "rewards": (("orms", "rewards/orm.py"), ("orms", "plugin/orm.py")),
    "losses": (("loss_map", "loss/mapping.py"), ("loss_mapping", "plugin/loss.py")),
    "optimizers": (("optimizers_map", "optimizers/mapping.py"), ("optimizers_map", "plugin/optimizer.py")),
    "callbacks": (("callbacks_map", "callbacks/mapping.py"),),
    "metrics": (("eval_metrics_map", "metrics/mapping.py"),),
    "agent_templates": (("agent_templates", "plugin/agent_template/__init__.py"),),
    "loss_scales": (
        *(("loss_scale_map", "loss_scale/mapping.py"), ("ALL_BASE_STRATEGY", "loss_scale/mapping.py")),
        *((name, "plugin/loss_scale/loss_scale.py") for name in ("loss_scale_map", "ALL_BASE_STRATEGY")),
    ),
    "tuners": (("tuners_map", "tuner_plugin/mapping.py"), ("extra_tuners", "plugin/tuner.py")),
}
# Each is a folder with constant.py, and the folders in which its entries are registered.
_CONSTANTS = {
    "templates": {"template": "template/templates", "llm/template": "llm/template/template"},
    "model_types": {"model": "model/models", "llm/model": "llm/model/model"},
}
_BEHAVIOURS = {"config-first": "parse_yaml_args", "config-flag": "'--config'"}
# A saved model's args.json may name plugins too.
_PLUGIN_KEYS = ("external_plugins", "custom_register_path", "adapters", "resume_from_checkpoint", "load_args")


def _read(source: Source) -> Topics:
    from preflight.libraries.parsers.classes import ClassReader
    from preflight.libraries.parsers.literals import registry

    reader = ClassReader(source)
    arguments = next(filter(source.read, _ARGUMENTS), "")
    for command, names in _CLASSES.items():
        reader.add_command(
            f"swift {command}", [found for name in names if (found := source.define(name, arguments))][:1]
        )
    topics = reader.topics
    for topic, places in _DICTS.items():
        topics[NAMES + topic] = {key for name, path in places for key in registry(source, name, path)}
    built_in = source.define("get_supported_tuners", arguments.replace("__init__", "base_args/base_args"))
    tuners = re.findall(r"""['"](\w+)['"]""", built_in.statement.whole_text()) if built_in else []
    topics[NAMES + "tuners"] = topics[NAMES + "tuners"].union(tuners) if tuners else set()
    for topic, folders in _CONSTANTS.items():
        topics[NAMES + topic] = {name for folder in folders.items() for name in _registered(source, *folder)}
    topics[BEHAVIOURS] = {name for name, mark in _BEHAVIOURS.items() if mark in source.read("cli/main.py")}
    return topics


def _registered(source: Source, home: str, folder: str) -> set[str]:
    """Return the names in a file of constants, with those that a registration writes out."""
    constants = re.findall(r"""^    \w+ = ['"]([^'" ]+)['"]""", source.read(f"{home}/constant.py"), re.MULTILINE)
    written_out = r"""register_\w+\(\s*\w*Meta\(\s*(?:\w+_type *= *)?['"]([^'" ]+)['"]"""
    files = source.python_files(folder) if constants else []
    return {*constants, *(name for path in files for name in re.findall(written_out, source.read(path)))}


def _dialect(start: Start, schema: Schema) -> Dialect:
    invocation = start.invocation
    is_lenient = start.is_on("ignore_args_error")
    has_plugins = any(map(start.has, _PLUGIN_KEYS))
    dialect = Dialect("argparse", "flags", is_lenient, is_lenient, ("config",), ("ENV",), has_plugins=has_plugins)
    if not invocation.file:
        return dialect
    if schema.does("config-first"):
        return dialect._replace(config_form="CONFIG")
    if invocation.file.endswith(".json") and all(option.key != "config" for option in invocation.options):
        return dialect._replace(words="nothing", conversion="none", ignores_keys=False, config_form="CONFIG")
    return dialect._replace(config_form="--config CONFIG" if schema.does("config-flag") else "CONFIG.json")


def _is_supervised(start: Start) -> bool:
    return start.invocation.program in ("swift sft", "swift pt")


def _scale_names(value: str) -> list[str]:
    return [] if value.endswith(".json") else value.split("+")


PARSER = Parser(
    _read,
    _dialect,
    registries=(
        Registry("template", ("templates",)),
        Registry("model_type", ("model_types",)),
        Registry("tuner_type", ("tuners",), lambda start: not start.has("train_type")),
        Registry("train_type", ("tuners",)),
        Registry("reward_funcs", ("rewards",), lambda start: start.word("rlhf_type") == "grpo"),
        Registry("loss_type", ("losses",), _is_supervised),
        Registry("loss_scale", ("loss_scales",), _is_supervised, _scale_names),
        Registry("optimizer", ("optimizers",), _is_supervised),
        Registry("eval_metric", ("metrics",), _is_supervised),
        Registry("callbacks", ("callbacks",), _is_supervised),
        Registry("agent_template", ("agent_templates",)),
    ),
    used_keys=used_in_training,
)
RULES = (parser_refusals,)
