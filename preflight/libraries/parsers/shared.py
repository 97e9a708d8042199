"""The parts of transformers and accelerate on which the trainers' parsers build."""

from __future__ import annotations

import re
from typing import Callable, Mapping

from preflight.libraries.parsers.classes import ClassReader
from preflight.libraries.parsers.record import BEHAVIOURS, NAMES
from preflight.libraries.parsers.source import Source
from preflight.libraries.readers import Topics


def read_transformers(source: Source) -> Topics:
    reader = ClassReader(source)
    reader.add(source.define("TrainingArguments", "training_args.py"))
    reader.add(source.define("Seq2SeqTrainingArguments", "training_args_seq2seq.py"))
    takes_dashes = "replace('_', '-')" in source.read("hf_argparser.py").replace('"', "'")
    return {**reader.topics, BEHAVIOURS: {"dashes"} if takes_dashes else set()}


def read_accelerate(source: Source) -> Topics:
    flags = re.findall(r'^ +(?:.*add_argument\()?(?:"-\w", )?"--([\w-]+)",', source.read("commands/launch.py"), re.M)
    return {NAMES + "launch": {flag.replace("-", "_") for flag in flags}}


READERS: Mapping[str, Callable[[Source], Topics]] = {"transformers": read_transformers, "accelerate": read_accelerate}
