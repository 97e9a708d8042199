"""What a shell's Tab offers. It is imported only when a shell asks."""

from __future__ import annotations

import re
from typing import Callable, Iterable

import click
from click.shell_completion import CompletionItem

from preflight.cli.commands import NAMES, subcommand
from preflight.explain.knowledge import load_knowledge
from preflight.explain.reference import build_reference
from preflight.job.settings import SETTINGS
from preflight.job.values import Choice
from preflight.machine.cards import card_names
from preflight.matrix.load import load_matrix
from preflight.model.sources.catalogue import known_names
from preflight.rules.judge import finding_ids

Words = Callable[[], Iterable[str]]

_PATHS = ("configs", "matrices", "machine", "python", "output", "data", "adapter", "output_dir", "command")


class _Offer(click.types.StringParamType):
    def __init__(self, words: Words = tuple, *, or_files: bool = False) -> None:
        self.words, self.or_files = words, or_files

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
        found = sorted({word for word in self.words() if word.lower().startswith(incomplete.lower())})
        items = [CompletionItem(incomplete + word[len(incomplete) :]) for word in found]  # zsh keeps the typed case
        return items or ([CompletionItem(incomplete, type="file")] if self.or_files else [])


def add_completions() -> None:
    offers = {
        **dict.fromkeys(_PATHS, _Offer(or_files=True)),
        **{one.name: _Offer(one.kind.names.__iter__) for one in SETTINGS if isinstance(one.kind, Choice)},
        "model": _Offer(_models, or_files=True),
        "assume_gpu": _Offer(_cards),
        "ignore": _Offer(lambda: finding_ids(load_matrix())),
        "subject": _Offer(_explained_ids, or_files=True),
    }
    for name in NAMES:
        for parameter in subcommand(name).params:
            parameter.type = offers.get(parameter.name or "", parameter.type)


def _models() -> list[str]:
    names = known_names()
    return names + [name.rpartition("/")[2].lower() for name in names]


def _cards() -> list[str]:
    """Return the cards' names with hyphens, since bash would take a name with spaces as several words."""
    return [
        re.sub(r"[^\w.]+", "-", re.sub("^(?:NVIDIA )?(?:GeForce |Tesla )?", "", name)).strip("-")
        for name in card_names()
    ]


def _explained_ids() -> list[str]:
    return [name for part in build_reference(load_knowledge(())) for section in part for name in section.ids]
