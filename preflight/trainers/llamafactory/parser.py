"""LLaMA-Factory's parser: HfArgumentParser, which converts flags, and takes a config's values as they are."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from preflight.libraries.facts import ANY_NAME
from preflight.libraries.parsers.record import BEHAVIOURS, NAMES
from preflight.trainers.llamafactory.launch import is_enabled
from preflight.trainers.parsing.rules import parser_refusals
from preflight.trainers.parsing.schema import Schema
from preflight.trainers.parsing.spec import Dialect, Parser, Registry
from preflight.trainers.parsing.used import used_in_training
from preflight.trainers.start import Start

if TYPE_CHECKING:
    from preflight.libraries.parsers.source import Source
    from preflight.libraries.readers import Topics

_PARSER = "hparams/parser.py"
_CLASS_LISTS = {"train": "_TRAIN_ARGS", "chat": "_INFER_ARGS", "export": "_INFER_ARGS", "eval": "_EVAL_ARGS"}
_BEHAVIOURS = {"overrides": "OmegaConf.from_cli", "exponents": "OmegaConf.load", "extra-keys": "ALLOW_EXTRA_ARGS"}
_OTHER_PARSERS = ("USE_V1", "USE_MCA", "USE_MEGATRON_BRIDGE")
_V1_KEYS = ("model", "model_class", "dist_config", "sample_backend", "kernel_config")


def _read(source: Source) -> Topics:
    from preflight.libraries.parsers.classes import ClassReader
    from preflight.libraries.parsers.literals import registry
    from preflight.libraries.scan import code_of

    reader, text = ClassReader(source), source.read(_PARSER)
    for command, name in _CLASS_LISTS.items():
        for listing in re.findall(rf"^{name} = \[([^]]*)\]", text, re.MULTILINE):
            reader.add_command(f"llamafactory-cli {command}", reader.classes_in(_PARSER, listing))
    templates = code_of(source.read("data/template.py"))
    calls = r"""^ *_?register_template\((?:\s*(?:name *= *)?['"]([^'" ]+)['"])?"""
    return {
        **reader.topics,
        NAMES + "templates": {name or ANY_NAME for name in re.findall(calls, templates, re.M)},
        NAMES + "tool_formats": registry(source, "TOOLS", "data/tool_utils.py"),
        BEHAVIOURS: {name for name, mark in _BEHAVIOURS.items() if mark in text},
    }


def _dialect(start: Start, schema: Schema) -> Dialect | None:
    invocation = start.invocation
    may_be_v1 = not invocation.program and any(key in invocation.keys for key in _V1_KEYS)
    if may_be_v1 or any(is_enabled(invocation.variables, name) for name in _OTHER_PARSERS):
        return None
    allows_extra = is_enabled(invocation.variables, "ALLOW_EXTRA_ARGS") and schema.may_do("extra-keys")
    return Dialect(
        ("overrides" if schema.may_do("overrides") else "nothing") if invocation.file else "argparse",
        "none",
        ignores_flags=allows_extra,
        ignores_keys=allows_extra,
        config_form="CONFIG",
        reads_exponents=schema.may_do("exponents"),
    )


def _used_keys(start: Start) -> list[str]:
    chooses_attention = start.model is not None and start.model.model_type == "gpt_oss"
    keys = ["stage"] if chooses_attention else ["stage", "flash_attn"]
    if start.is_on("do_train"):
        keys += used_in_training(start)
        if not start.has("tokenized_path"):
            keys += ["cutoff_len", "val_size"]
        if start.word("finetuning_type", "lora") == "lora" and not start.has("adapter_name_or_path"):
            keys += ["lora_rank", "lora_alpha", "lora_dropout"]
    return keys


PARSER = Parser(
    _read,
    _dialect,
    registries=(Registry("template", ("templates",)), Registry("tool_format", ("tool_formats",))),
    used_keys=_used_keys,
)
RULES = (parser_refusals,)
