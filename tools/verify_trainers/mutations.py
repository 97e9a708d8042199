"""A trainer's valid commands and its hand-written mutations, as mutations/TRAINER*.yaml has them.

A mutation is a mapping of settings. A key with a slash is a file: its text, "@SHAPE.SUFFIX" for a shared one,
{_rows: SHAPE} for data of its own, other JSON, or null for none. These keys are special:

    _on       the base, or a list to choose from; else the first one
    _drop     keys to leave out
    _style    how the command is written: config, flags or mixed
    _command  the words that start the command
    _words    words to add at its end
    _text     lines to add to its config
"""

from __future__ import annotations

from pathlib import Path
from typing import Any, Dict, Mapping, NamedTuple, Sequence

import yaml

Mutation = Dict[str, Any]

FOLDER = Path(__file__).with_name("mutations")


class Trainer(NamedTuple):
    config_word: str  # what names the config on the command line
    override: str  # how a setting follows the config: equals, flag or switch
    styles: Sequence[str]
    common: Mutation
    bases: Mapping[str, Mutation]
    classes: Mapping[str, Sequence[str]]  # by base
    registries: Mapping[str, str]  # by the key that takes their names


def read_trainer(name: str) -> Trainer:
    document = yaml.safe_load((FOLDER / f"{name}.yaml").read_bytes())
    return Trainer(*(document[field] for field in Trainer._fields))


def written_mutations(trainer: str, folder: Path = FOLDER) -> list[tuple[str, Mutation]]:
    """Each hand-written mutation, with its kind."""
    return [
        (kind, mutation)
        for path in sorted(folder.glob(f"{trainer}*.yaml"))
        for kind, mutations in yaml.safe_load(path.read_bytes())["mutations"].items()
        for mutation in mutations
    ]


def is_setting(key: str) -> bool:
    return "/" not in key and not key.startswith("_")
