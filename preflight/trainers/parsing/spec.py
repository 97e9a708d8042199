"""What a trainer's parser.py declares."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Callable, Collection, Literal, Mapping, NamedTuple, Sequence

if TYPE_CHECKING:
    from preflight.libraries.parsers.source import Source
    from preflight.libraries.readers import Topics
    from preflight.trainers.parsing.schema import Schema
    from preflight.trainers.spec import Trainer
    from preflight.trainers.start import Start

Words = Literal[
    "argparse",  # HfArgumentParser's flags, which may be shortened
    "click",  # flags with dashes
    "fire",  # flags in either spelling, which are laid over the config
    "overrides",  # key=value, which is laid over the config
    "nothing",  # no word may follow the config
]
Conversion = Literal[
    "flags",  # each key of the config becomes a flag
    "defaults",  # its values become argparse's defaults, of which only text is converted
    "none",  # its values reach the dataclasses as they are
    "pydantic",
]


class Dialect(NamedTuple):
    """How one start of a trainer is parsed."""

    words: Words
    conversion: Conversion
    ignores_flags: bool = False  # that it doesn't know
    ignores_keys: bool = False  # of the config, that it doesn't know
    other_flags: Collection[str] = ()  # that are no field, such as those that it hands to its launcher
    other_keys: Collection[str] = ()
    config_form: str = ""  # how a config must be named: "CONFIG" as the first word, or "--config CONFIG"; or any way
    takes_none: bool = False  # as a flag's value, for an optional number
    switches_take_values: bool = False  # the flag of an optional switch needs true or false after it
    reads_exponents: bool = True  # its YAML takes `1e-4` for a number
    has_plugins: bool = False  # which may add names, and keys that are otherwise ignored
    is_extended: bool = False  # a script with fields of its own may be what reads the config
    item_classes: Mapping[str, str] | None = None  # by a list's key, the one class that each item must suit


class Registry(NamedTuple):
    """A key whose value the trainer looks up by name."""

    key: str
    topics: tuple[str, ...]  # the registries and enums in the facts that hold its names
    is_used: Callable[[Start], bool] = lambda start: True
    names_in: Callable[[str], Sequence[str]] = lambda value: [value]  # those of a value's names that are looked up


class Parser(NamedTuple):
    read: Callable[[Source], Topics]  # its facts, from the source of any release
    dialect: Callable[[Start, Schema], Dialect | None]  # None where another parser than this one reads the job
    registries: Sequence[Registry] = ()
    builds_on: tuple[str, ...] = ("transformers",)  # the packages whose classes its own inherit from
    # Keys that this job is sure to use, so that a bad value stops it even where nothing converts or checks it.
    used_keys: Callable[[Start], Collection[str]] = lambda start: ()


def parser_of(trainer: Trainer) -> Parser | None:
    """Return the PARSER of one of the trainer's rule modules."""
    return next(filter(None, (getattr(import_module(module), "PARSER", None) for module in trainer.rules)), None)
