"""One machine out of a pasted text, which may hold several listings among other words."""

from __future__ import annotations

import re

from preflight.base.errors import InputError
from preflight.base.findings import Skip
from preflight.machine.cards import CUT_SHORT, completed
from preflight.machine.listings.env_reports import read_env_reports
from preflight.machine.listings.nvidia_smi import read_nvidia_smi
from preflight.machine.listings.package_lists import read_package_lists
from preflight.machine.packages import build_in_version
from preflight.machine.record import Gpu, Machine

LINE_LIMIT = 20_000
_LONGEST_LINE = 300  # what a listing says comes before this column
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_MARKUP = re.compile(r"^[>\s]*(?:[-*] +)?|`|\*\*|\\(?=[_*\[\]])|</?(?:pre|code|details|summary|br)>")


def read_listings(text: str, source: str) -> Machine | None:
    """Return the machine in a pasted text, or None if the text holds no listing."""
    lines = text.splitlines()
    if len(lines) > LINE_LIMIT:
        raise InputError(f"{source} is longer than the limit of {LINE_LIMIT:,} lines")
    lines = [_plain(line) for line in lines]
    table, reports, lists = read_nvidia_smi(lines), read_env_reports(lines), read_package_lists(lines)

    known = {}
    for part in (lists, reports, table):  # a later one overrides an earlier one
        known.update({name: value for name, value in part._asdict().items() if value != Machine._field_defaults[name]})
    if not known:
        return None
    packages = {**lists.packages, **reports.packages}
    gpus = _with_whole_names(table.gpus, reports.gpus or ()) if table.gpus else reports.gpus
    return Machine(**known)._replace(
        packages=packages,
        # A list that lacks what a report names is of another environment.
        packages_complete=lists.packages_complete and packages.keys() == lists.packages.keys(),
        not_installed=tuple(name for name in reports.not_installed if name not in packages),
        torch_build=reports.torch_build or build_in_version(packages.get("torch", "")) or lists.torch_build,
        gpus=gpus and tuple(map(completed, gpus)),
        skipped=(*lists.skipped, *(() if table.gpus else reports.skipped), *_disagreements(reports, lists)),
    )


def _plain(line: str) -> str:
    """Return the line as the program printed it, without the quote marks, bullets and colours that came with it."""
    line = _MARKUP.sub("", _COLOURS.sub("", line[:_LONGEST_LINE]))
    return "".join(character if character.isprintable() else " " for character in line).strip()


def _with_whole_names(cards: tuple[Gpu, ...], named: tuple[Gpu, ...]) -> tuple[Gpu, ...]:
    """Return the cards with the names that nvidia-smi truncated completed from another listing."""
    if len(named) != len(cards):
        # One name is the first card's, and serves for those of its size.
        first_size = cards[0].total_mib or 0
        is_alike = [abs((card.total_mib or 0) - first_size) <= first_size // 100 for card in cards]
        named = tuple(named[0] if named and alike else card for card, alike in zip(cards, is_alike))

    def whole(card: Gpu, other: Gpu) -> Gpu:
        start, is_cut, _ = (card.name or "").partition(CUT_SHORT)
        return card._replace(name=other.name) if is_cut and (other.name or "").startswith(start) else card

    return tuple(map(whole, cards, named))


def _disagreements(reports: Machine, lists: Machine) -> list[Skip]:
    return [
        Skip("listing", f"{name} is listed as {version} and as {lists.packages[name]}; the first was judged")
        for name, version in reports.packages.items()
        if lists.release_of(name) not in (None, reports.release_of(name))
    ]
