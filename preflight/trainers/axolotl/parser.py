"""axolotl's parser: a pydantic schema, which passes over the keys that it lacks, and click for the command."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from preflight.libraries.parsers.record import BEHAVIOURS, NAMES
from preflight.trainers.parsing.launchers import TORCHRUN_FLAGS, accelerate_flags
from preflight.trainers.parsing.rules import parser_refusals
from preflight.trainers.parsing.schema import Schema
from preflight.trainers.parsing.spec import Dialect, Parser, Registry
from preflight.trainers.start import Start

if TYPE_CHECKING:
    from preflight.libraries.parsers.source import Source
    from preflight.libraries.readers import Topics

_SCHEMAS = ("utils/schemas/config.py", "utils/config/models/input/v0_4_1/__init__.py")
_ENUMS = "utils/schemas/enums.py"
_BEHAVIOURS = {
    "hands-on": ("cli/main.py", "ignore_unknown_options"),  # `axolotl train` gives its launcher the flags that it lacks
    "sft-datasets": ("utils/config/__init__.py", "SFTDataset(**"),
}
_COMMAND_CLASSES = {"train": "TrainerCliArgs", "preprocess": "PreprocessCliArgs"}
_OWN_FLAGS = ("launcher", "cloud", "sweep", "accelerate", "help")


def _read(source: Source) -> Topics:
    from preflight.libraries.parsers.classes import ClassReader
    from preflight.libraries.parsers.literals import registry

    reader = ClassReader(source, converted=registry(source, "LEGACY_ATTN_FLAG_TO_IMPL", _ENUMS))
    schema = source.define("AxolotlInputConfig", *_SCHEMAS)
    if schema is None:
        return {}
    for command, name in _COMMAND_CLASSES.items():
        reader.add_command(f"axolotl {command}", [schema])
        reader.add(source.define(name, "cli/args.py", "common/cli.py"))
    reader.add(source.define("CustomSupportedOptimizers", _ENUMS))

    of_plugins = ClassReader(source)
    for folder in sorted(source.read("integrations").split()):
        for path in source.python_files(f"integrations/{folder}"):
            named = r"""def get_input_args\(.*?return ['"]axolotl\.([\w.]+)\.(\w+)['"]"""
            for module, name in re.findall(named, source.read(path), re.DOTALL):
                of_plugins.add(source.define(name, source.module_path(module)))
    words = (word for topic, words in of_plugins.topics.items() if topic.startswith("fields:") for word in words)
    return {
        **reader.topics,
        NAMES + "plugin_keys": {word.partition(":")[0] for word in words} - {"*"},
        BEHAVIOURS: {name for name, (path, mark) in _BEHAVIOURS.items() if mark in source.read(path)},
    }


def _dialect(start: Start, schema: Schema) -> Dialect:
    invocation, plugins = start.invocation, start.get("plugins", [])
    is_own = [str(plugin).startswith("axolotl.") for plugin in (plugins if isinstance(plugins, list) else [plugins])]
    dialect = Dialect(
        "fire",
        "pydantic",
        ignores_flags=True,
        ignores_keys=True,
        other_keys=schema.names("plugin_keys") or (),
        reads_exponents=False,
        has_plugins=not all(is_own),
        item_classes={"datasets": "SFTDataset"} if schema.may_do("sft-datasets") and not start.has("rl") else None,
    )
    if invocation.is_module or not invocation.program:
        return dialect._replace(other_flags=dialect.other_keys)

    command_class = _COMMAND_CLASSES[invocation.program.rpartition(" ")[2]]
    flags = {*_OWN_FLAGS, *(name for stack in schema.stacks for name in stack.section(command_class) or ())}
    flags.update([f"no_{flag}" for flag in flags])
    hands_on = command_class == "TrainerCliArgs" and schema.may_do("hands-on")
    launcher = "python" if start.is_on("use_ray") else start.word("launcher", "accelerate")
    if hands_on:
        flags.update(TORCHRUN_FLAGS if launcher == "torchrun" else accelerate_flags(start))
    return dialect._replace(
        words="click",
        ignores_flags=hands_on and launcher == "python",
        other_flags=flags,
        # These releases write `bool | None`, which their command doesn't know for a switch.
        switches_take_values=start.at_least("axolotl", 0, 8) and not start.at_least("axolotl", 0, 15),
    )


def _trains(start: Start) -> bool:
    return start.invocation.program != "axolotl preprocess" and not start.has("plugins")


PARSER = Parser(
    _read,
    _dialect,
    # Newer schemas take any text for these, and leave it to transformers.
    registries=(
        Registry("optimizer", ("transformers.OptimizerNames", "CustomSupportedOptimizers"), _trains),
        Registry(
            "lr_scheduler",
            ("transformers.SchedulerType",),
            _trains,
            lambda name: [] if name in ("one_cycle", "rex") else [name],
        ),
    ),
)
RULES = (parser_refusals,)
