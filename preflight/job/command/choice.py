"""Which of a shell script's commands is the job, and what is known of it where the script's branches differ."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from typing import Mapping, NamedTuple, Sequence

from preflight.base.errors import InputError
from preflight.base.files import read_small_file
from preflight.job.command.options import named_groups
from preflight.job.command.record import EarlierFiles, Launch
from preflight.job.command.shell import UNKNOWN, VIRTUAL_ENV

_CHORE = re.compile(r"(?:^|[\W_])(?:prep|process|download|convert|merge|export|eval|infer|predict|serve|generat|test)")
_TRAINING_NAME = re.compile(r"train|fine_?tun|(?:^|[\W_])(?:sft|dpo|grpo|ppo|q?lora|clm|mlm)(?:[\W_]|$)")
_TRAINING_OPTION = re.compile(r"--(?:lr|learning.rate|(?:num.)?(?:train.)?epochs|do.train|per.device.train.*)(?:=|$)")
_TRAINING_CODE = re.compile(rb"Trainer\(|\.backward\(")
_CERTAIN = 3


class Candidate(NamedTuple):
    launch: Launch
    bit: int  # its place among the script's commands
    may_follow: int


def the_job_among(candidates: Sequence[Candidate]) -> Launch:
    """Return the first command that trains, with all that differs between the ways to it unknown."""
    ranks = [_likelihood(candidate.launch) for candidate in candidates] if len(candidates) > 1 else [_CERTAIN]
    likeliest = [candidate for candidate, rank in zip(candidates, ranks) if rank == max(ranks)]
    bits = sum(candidate.bit for candidate in likeliest)
    first = [candidate.launch for candidate in likeliest if not candidate.may_follow & bits]
    programs = {(launch.command, launch.script) for launch in first}
    others = {_identity(candidate.launch) for candidate in likeliest}.difference(map(_identity, first))
    if len(programs) > 1 or (others and max(ranks) < _CERTAIN - 1):
        raise InputError(f"found {len(programs) + len(others)} commands that may train; give only the one to check")
    launch = _merged(first)
    if others:
        return launch.with_gap("the script starts several jobs, and only the first was judged", "Check each by itself.")
    return launch


def _identity(launch: Launch) -> tuple[object, ...]:
    return (launch.command, launch.script, launch.words, *launch.options.items(), *sorted(launch.variables.items()))


def _likelihood(launch: Launch) -> int:
    """Return how likely it is that the command trains, from 0 for one that prepares or evaluates."""
    name = (launch.command or os.path.basename(launch.script)).lower()
    name = name.rpartition(".")[2] if launch.is_module else name
    is_chore = bool(_CHORE.search(name))
    if not launch.command and any(map(_TRAINING_OPTION.match, launch.words)):
        return _CERTAIN
    if is_chore:
        return int(bool(_TRAINING_NAME.match(name)))
    if launch.command or _TRAINING_NAME.search(name):
        return _CERTAIN
    with suppress(InputError, ValueError):
        if os.path.isfile(launch.path(launch.script)) and _TRAINING_CODE.search(
            read_small_file(launch.path(launch.script))
        ):
            return _CERTAIN
    return 2 if launch.launcher else 1


def _merged(launches: Sequence[Launch]) -> Launch:
    launch = next((one for one in launches if one.launcher), launches[0])
    if len(launches) == 1:
        return launch
    words, optional = _common_words(launches)
    variables = _common([one.variables for one in launches])
    if len({(one.program, *one.prefixes) for one in launches if one.launcher == launch.launcher}) > 1:
        variables[VIRTUAL_ENV] = UNKNOWN
    options = _common([one.options for one in launches if one.launcher == launch.launcher])
    if any(one.launcher != launch.launcher for one in launches):
        options[UNKNOWN] = ""
    earlier = EarlierFiles(
        any(one.earlier.may_be_any or one.folder != launch.folder for one in launches),
        frozenset().union(*(one.earlier.named for one in launches)),
        _common([one.earlier.written for one in launches]),
    )
    gaps = tuple(dict.fromkeys(gap for one in launches for gap in one.gaps))
    return launch._replace(
        words=words, optional=optional, variables=variables, options=options, earlier=earlier, gaps=gaps
    )


def _common(tables: Sequence[Mapping[str, str]]) -> dict[str, str]:
    names = dict.fromkeys(name for table in tables for name in table)
    return {name: tables[0][name] if len({table.get(name) for table in tables}) == 1 else UNKNOWN for name in names}


def _common_words(launches: Sequence[Launch]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the arguments with an unknown value for each that differs, and the names of those that may be absent."""
    if len({launch.words for launch in launches}) == 1:
        return launches[0].words, tuple(dict.fromkeys(name for launch in launches for name in launch.optional))
    tables = [dict(named_groups(launch.words)) for launch in launches]
    words: list[str] = []
    optional = [name for launch in launches for name in launch.optional]
    for name in dict.fromkeys(name for table in tables for name in table):
        groups = [table.get(name) for table in tables]
        group = next(filter(None, groups))
        if len(set(groups)) == 1:
            words += group
        elif name.isdecimal():  # an argument without a name
            words.append(UNKNOWN)
        else:
            words.append(f"{group[0].partition('=')[0]}={UNKNOWN}")
            words += [UNKNOWN] * any(UNKNOWN in one[2:] for one in groups if one)
            optional += [name] * (None in groups)
    return tuple(words), tuple(dict.fromkeys(optional))
