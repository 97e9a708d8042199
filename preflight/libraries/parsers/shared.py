"""The parts of transformers and accelerate on which the trainers' parsers build."""

from __future__ import annotations

import re
from typing import Callable, Mapping

from preflight.libraries.facts import ANY_NAME
from preflight.libraries.parsers.classes import ClassReader
from preflight.libraries.parsers.literals import registry
from preflight.libraries.parsers.record import BEHAVIOURS, FIELDS, NAMES
from preflight.libraries.parsers.source import Source
from preflight.libraries.readers import Topics


def read_transformers(source: Source) -> Topics:
    reader = ClassReader(source)
    reader.add(source.define("TrainingArguments", "training_args.py"))
    reader.add(source.define("Seq2SeqTrainingArguments", "training_args_seq2seq.py"))
    # The choices of these two are computed from a table in another file.
    levels, topic = registry(source, "log_levels", "utils/logging.py"), FIELDS + "TrainingArguments"
    if levels and ANY_NAME not in levels and topic in reader.topics:
        choices = ";choices=" + ",".join(sorted({*levels, "passive"}))
        reader.topics[topic] = {word + choices * word.startswith("log_level") for word in reader.topics[topic]}
    takes_dashes = "replace('_', '-')" in source.read("hf_argparser.py").replace('"', "'")
    return {**reader.topics, BEHAVIOURS: {"dashes"} if takes_dashes else set()}


def read_accelerate(source: Source) -> Topics:
    flags = re.findall(r'^ +(?:.*add_argument\()?(?:"-\w", )?"--([\w-]+)",', source.read("commands/launch.py"), re.M)
    return {NAMES + "launch": {flag.replace("-", "_") for flag in flags}}


READERS: Mapping[str, Callable[[Source], Topics]] = {"transformers": read_transformers, "accelerate": read_accelerate}
