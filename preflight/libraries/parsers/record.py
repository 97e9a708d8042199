"""One field of a parser, and the single word that stands for it in the facts."""

from __future__ import annotations

import re
from functools import lru_cache
from types import MappingProxyType
from typing import Mapping, NamedTuple

# The topics of a release. A class of another package is written with that package's name, as in "trl.SFTConfig".
COMMANDS = "commands"  # "trl/sft=ScriptArguments,SFTConfig": the classes that each command parses
LINEAGES = "lineages"  # "SFTConfig=SFTConfig,transformers.TrainingArguments": each class's resolution order
FIELDS = "fields:"  # and a class's name: the fields that it declares itself
NAMES = "names:"  # and an enum's or a registry's name
BEHAVIOURS = "behaviours"  # what only some releases do

ANY = "any"  # a type that the reader doesn't follow
UNKNOWN_CLASS = "?"  # in a lineage: a base that the reader can't find, which may have any field
CLOSED = "*"  # the name of a field that marks a section which refuses other keys


class Field(NamedTuple):
    """A field, written as in `dtype:str|none;choices=auto,float16`.

    Each of `types` is int, float, bool, str, dict, none or any; a literal after `'`; the start of a text after `^`;
    an enum or a section after `@`; or the types of a list's items, in brackets.
    """

    name: str
    types: tuple[str, ...] = (ANY,)
    # required; hidden, which the parser leaves out; default, for a switch; choices; nargs; alias; ge, gt, le and lt;
    # and asserted, the values that `__post_init__` allows.
    traits: Mapping[str, str] = MappingProxyType({})

    @property
    def word(self) -> str:
        traits = (f";{name}={value}" if value else f";{name}" for name, value in sorted(self.traits.items()))
        return f"{self.name}:{'|'.join(self.types)}{''.join(traits)}"

    def listed(self, trait: str) -> tuple[str, ...]:
        return tuple(self.traits[trait].split(",")) if trait in self.traits else ()


@lru_cache(maxsize=None)
def field_from(word: str) -> Field:
    name, _, description = word.partition(":")
    types, *traits = description.split(";")
    return Field(name, split_types(types), dict(trait.partition("=")[::2] for trait in traits))


def split_types(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"\[[^\]]*\]|[^|]+", text)) or (ANY,)
