"""TRL's parser: HfArgumentParser with a config's values as its defaults. What is left over goes to the launcher."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Iterator

from preflight.libraries.parsers.record import BEHAVIOURS, NAMES
from preflight.trainers.parsing.launchers import TORCHRUN_FLAGS, accelerate_flags
from preflight.trainers.parsing.rules import parser_refusals
from preflight.trainers.parsing.schema import Schema
from preflight.trainers.parsing.spec import Dialect, Parser, Registry
from preflight.trainers.parsing.used import used_in_training
from preflight.trainers.start import Start

if TYPE_CHECKING:
    from preflight.libraries.parsers.source import Source
    from preflight.libraries.readers import Topics

_OLD_SCRIPTS = "commands/scripts"  # before 0.13 it has all the examples, of which few are commands
_CLASSES = r"(?:dataclass_types = |(?:TrlParser|HfArgumentParser)\()\(([^()]*)\)"


def _read(source: Source) -> Topics:
    from preflight.libraries.parsers.classes import ClassReader
    from preflight.libraries.parsers.record import COMMANDS
    from preflight.libraries.scan import code_of, dataclass_fields

    reader = ClassReader(source)
    behaviours: set[str] = set()
    topics: Topics = {}
    old = re.findall(r"\w+", "".join(re.findall(r"SUPPORTED_COMMANDS = (.*)", source.read("commands/cli.py"))))
    for path in [f"{_OLD_SCRIPTS}/{name}.py" for name in old] or source.python_files("scripts"):
        name, text = path.rpartition("/")[2][: -len(".py")], source.read(path)
        if "Trainer(" in text and (classes := re.search(_CLASSES, text)):
            reader.add_command(f"trl {name}", reader.classes_in(path, classes[1]))
            behaviours.update(f"{name}:{behaviour}" for behaviour in _behaviours(source, name, text))
            registry = re.search(r"reward_funcs_registry = \{([^}]*)\}", text)
            topics[f"{NAMES}{name}_rewards"] = set(re.findall(r'"(\w+)":', registry[1] if registry else ""))
    if "_accept_none" in source.read("scripts/_hf_argparser.py"):
        behaviours.add("none")
    if "torch.distributed.run" in source.read("cli/commands/training.py"):
        behaviours.add("torchrun")
    if "return_remaining_strings=True" in source.read("cli.py") + source.read("cli/main.py"):
        # One parser lays the config over all commands, so the keys of any of them are not left over.
        behaviours.add("shares-keys")
        served = (code_of(source.read(f"scripts/{name}.py")) for name in ("vllm_serve", "chat"))
        topics[NAMES + "served"] = {key for text in served for key in dataclass_fields(text, r"\w+Arguments")}
    if source.read("scripts/_hf_argparser.py"):
        behaviours.add("dashes")
    return {**reader.topics, **topics, BEHAVIOURS: behaviours} if COMMANDS in reader.topics else {}


def _behaviours(source: Source, name: str, script: str) -> Iterator[str]:
    """Yield what a command does with the flags and the keys that its script lacks."""
    parser = source.read("scripts/utils.py") or source.read("commands/cli_utils.py")
    if f"launch_args + [str({name}_training_script)]" in source.read("cli.py") or source.read("cli/main.py"):
        yield "hands-on"
    is_old_parser = "def parse_args_and_config(self):" in parser and "TrlParser(" in script
    if is_old_parser or re.search(r"parse_args_and_config\(\s*return_remaining_strings=True", script):
        yield "ignores-flags"
        yield "ignores-keys"
    refuses_keys = "Unknown arguments from config file" in parser or "config arguments are not used" in parser
    if not refuses_keys or "fail_with_unknown_args=False" in script:
        yield "ignores-keys"


def _dialect(start: Start, schema: Schema) -> Dialect:
    invocation = start.invocation
    name = invocation.program.rpartition(" ")[2]
    dialect = Dialect(
        "argparse", "defaults", other_flags={"config"}, other_keys={"env"}, takes_none=schema.may_do("none")
    )
    if not invocation.program:  # many scripts besides TRL's own read such configs
        return dialect._replace(is_extended=True)
    if schema.may_do(f"{name}:hands-on"):
        launcher = {
            *accelerate_flags(start),
            "accelerate_config",
            *(TORCHRUN_FLAGS if schema.may_do("torchrun") else ()),
        }
        dialect = dialect._replace(other_flags={*launcher, "config"}, other_keys={*launcher, "env"})
    if schema.may_do("shares-keys"):
        shared = {key for stack in schema.stacks for command in stack.commands for key in stack.fields(command)}
        served = {key for stack in schema.stacks for key in stack.names("served") or ()}
        dialect = dialect._replace(other_keys={*dialect.other_keys, *shared, *served})
    dialect = dialect._replace(config_form="--config CONFIG")
    if schema.does(f"{name}:hands-on") and not invocation.is_module:
        return dialect
    return dialect._replace(
        ignores_flags=schema.may_do(f"{name}:ignores-flags"), ignores_keys=schema.may_do(f"{name}:ignores-keys")
    )


def _rewards(command: str) -> Registry:
    """Return the registry of a command's reward functions. A name with a dot is imported instead."""
    return Registry(
        "reward_funcs",
        (f"{command}_rewards",),
        lambda start: start.invocation.program == f"trl {command}",
        lambda name: [] if "." in name else [name],
    )


def _used_keys(start: Start) -> tuple[str, ...]:
    of_adapters = ("lora_r", "lora_alpha", "lora_dropout") if start.is_on("use_peft") else ()
    return (*used_in_training(start), *of_adapters)


PARSER = Parser(_read, _dialect, registries=(_rewards("grpo"), _rewards("rloo")), used_keys=_used_keys)
RULES = (parser_refusals,)
