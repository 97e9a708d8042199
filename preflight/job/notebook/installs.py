"""What a notebook's pip lines install and uninstall."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from typing import Iterable, Iterator, Mapping, Sequence

from preflight.base.errors import InputError
from preflight.base.files import as_text, read_small_file
from preflight.job.command.shell import UNKNOWN
from preflight.job.command.shell.follow import commands_in
from preflight.job.script.session import ShellLine
from preflight.machine.installs import ANYTHING, Install
from preflight.machine.packages import normalized

_PIP = re.compile(r"(?:^|[/\\])pip(?:3(?:\.\d+)?)?(?:\.exe)?$")
_BRANCHES = re.compile(r"\|\||(?:^|[;&\n])\s*(?:if|for|while|case)\s")
_TAKE_A_VALUE = """
    -b -c -C -f -i -p -P -t --abi --cache-dir --config-settings --constraint --extra-index-url --find-links --index
    --index-strategy --index-url --no-binary --only-binary --platform --prefix --progress-bar --proxy --python
    --python-version --retries --root --root-user-action --target --timeout --torch-backend --trusted-host
    --upgrade-package --upgrade-strategy
"""
_UPGRADES = re.compile(r"--upgrade|--force-reinstall|--reinstall|--ignore-installed|-[a-z]*[UI][a-z]*")
_REQUIREMENT = re.compile(r"([A-Za-z0-9][\w.-]*)\s*(\[[^\]]*\])?\s*(@.*|[<>=!~][^;]*)?(;.*)?", re.DOTALL)
_SPECIFIER = re.compile(r"(?:,?[<>=!~]{1,3}\d[\w.*+]{0,40}){0,8}")
_WHEEL = re.compile(r"([A-Za-z0-9_.]+)-(\d[\w.]*).*\.whl")


def installs_in(lines: Iterable[ShellLine], start: str, files: Mapping[str, str]) -> Iterator[Install]:
    """Yield each change in order. `start` is the notebook's folder, and `files` are those that it writes."""
    for line in (line for line in lines if "pip" in line.text):
        is_certain = line.is_certain and not _BRANCHES.search(line.text)
        try:
            commands = list(commands_in(line.text, line.variables))
        except InputError:
            yield Install(ANYTHING)
            continue
        for command in commands:
            words = _after_pip(command.words)
            if words[:1] in (["install"], ["uninstall"]):
                given = _with_listed(words[1:], start, os.path.join(line.folder, command.folder), files)
                yield from _changes(list(given), Install("", is_certain=is_certain, removes=words[0] == "uninstall"))


def _after_pip(words: Sequence[str]) -> list[str]:
    """Return the words from pip's own command on."""
    position = next((number for number, word in enumerate(words) if _PIP.search(word)), None)
    if position is None or words[0] in ("echo", "printf"):
        return []
    rest = list(words[position + 1 :])
    return rest[next((number for number, word in enumerate(rest) if word[:1] != "-"), 0) :]


def _with_listed(words: Sequence[str], start: str, folder: str, files: Mapping[str, str]) -> Iterator[str]:
    """Yield the words without other options' values, and with the lines of each requirements file."""
    remaining = iter(words)
    for word in remaining:
        if word in _TAKE_A_VALUE.split():
            next(remaining, None)
        elif word in ("-r", "--requirement"):
            path = os.path.normpath(os.path.join(folder, next(remaining, "")))
            text = files.get(path, os.curdir)  # a file that isn't here may name anything, as a folder may
            with suppress(InputError, ValueError):
                text = text if path in files else as_text(read_small_file(os.path.join(start, path)))
            for line in filter(None, (re.sub(r"(^|\s)#.*", "", line).strip() for line in text.splitlines())):
                yield os.curdir if line.startswith(("-r", "-e")) else line
        else:
            yield word


def _changes(words: Sequence[str], plain: Install) -> Iterator[Install]:
    plain = plain._replace(upgrades=any(map(_UPGRADES.fullmatch, words)), has_dependencies="--no-deps" not in words)
    for word in words:
        if not word.startswith("-") and "--dry-run" not in words:
            yield _change(word, plain)


def _change(word: str, plain: Install) -> Install:
    last_part = word.rstrip("/").rpartition("/")[2]
    requirement, wheel = _REQUIREMENT.fullmatch(word), _WHEEL.fullmatch(last_part)
    if wheel:
        return plain._replace(name=normalized(wheel[1]), specifier=f"=={wheel[2]}")
    if requirement:
        name, extras, wanted, marker = (part or "" for part in requirement.groups())
        specifier = wanted.replace(" ", "")
        is_readable = bool(_SPECIFIER.fullmatch(specifier))
        return plain._replace(
            name=normalized(name),
            specifier=specifier if is_readable else "",
            upgrades=plain.upgrades or not is_readable,
            has_extras=bool(extras),
            is_certain=plain.is_certain and not marker,
        )
    if word.startswith("git+") and (named := re.search(r"#egg=([\w.-]+)|//[^/]+/[^/]+/([\w-]+)", word)):
        return plain._replace(name=normalized(named[1] or named[2]), upgrades=True, has_extras=True)
    # A word that is worked out as it runs is one package, whose name is unknown. A folder may hold any.
    return plain._replace(name="" if UNKNOWN in word and "/" not in word else ANYTHING)
