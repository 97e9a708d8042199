"""Telling which shell a text is for, and taking off what a terminal or a notebook shows around a pasted command."""

from __future__ import annotations

import os
import re
from typing import Literal, Sequence

from preflight.job.command.shell import UNKNOWN

Dialect = Literal["bash", "cmd", "powershell"]

DIALECT_BY_SUFFIX: dict[str, Dialect] = {
    **dict.fromkeys((".sh", ".bash", ".slurm", ".sbatch"), "bash"),
    **dict.fromkeys((".bat", ".cmd"), "cmd"),
    ".ps1": "powershell",
}
_ENVIRONMENT = r"^[ \t]*(?:\([\w.-]+\) )?"
_PROMPTS = (
    re.compile(_ENVIRONMENT + r"(?:\$|%|\[?[\w.-]+@[\w.-]+[: ][^\n$#]{0,200}[$#]) ", re.MULTILINE),
    re.compile(_ENVIRONMENT + r"(?:PS )?[A-Z]:\\[^\n>]{0,200}> ?", re.MULTILINE),
    re.compile(r"(?:\A\s*|(?<=[\\^`]\n))(?:>>?|More\?) (?=[ \t]*(?:-|\w+(?:[ =]|\.\w+\.|\.py)))"),
)
_POWERSHELL = re.compile(r"(?i)\$env:|[ \t]`[ \t]*\n|\APS [A-Z]:|^[ \t]{0,40}\$\w+ += ", re.MULTILINE)
_CMD = re.compile(
    r'(?i)\^[ \t]*\n|(?:^|&)[ \t]{0,40}@?(?:set\s+(?:/[ap]\s+)?"?\w+=|echo off)|\A[A-Z]:\\[^\n]*>', re.MULTILINE
)
_NOTEBOOK_LINE = re.compile(r"^[ \t]*(?:!(?=\S)|\A! |%(?=cd |pip |conda ))", re.MULTILINE)


def as_bash(text: str, dialect: Dialect) -> str:
    if dialect == "cmd":
        from preflight.job.command.shell.cmd import from_cmd

        return from_cmd(text)
    if dialect == "powershell":
        from preflight.job.command.shell.powershell import from_powershell

        return from_powershell(text)
    return text


def pasted_text(text: str) -> tuple[str, Dialect]:
    """Return a pasted command without its prompts, and the shell that it is for."""
    text = text.lstrip("\ufeff").replace("\r\n", "\n").replace("\xa0", " ")
    has_windows_variable = re.search(r"%[A-Z_]{2,}%", text) and "$" not in text
    is_for_cmd = _CMD.search(text) or has_windows_variable or (os.name == "nt" and not re.search(r"[$'=;]|\\\n", text))
    dialect: Dialect = "powershell" if _POWERSHELL.search(text) else "cmd" if is_for_cmd else "bash"
    for prompt in _PROMPTS:
        text = prompt.sub("", text)
    if _NOTEBOOK_LINE.search(text):
        text = re.sub(r"(?<!\$)\{[A-Za-z_][\w.]*\}", UNKNOWN, _NOTEBOOK_LINE.sub("", text))  # Python's variables
    text = re.sub(r"(?m)^%env +(\w+)[= ]", r"export \1=", re.sub(r"\A\s*%%(?:bash|sh)\b.*", "", text))
    return text, dialect


def pasted_words(words: Sequence[str]) -> list[str]:
    """Return a command's words without a prompt, or the marks that continue a line in another shell."""
    words = [word for word in words if word not in ("^", "`", "\\")]
    rest = words[1:] if words[:1] in (["$"], [">"], ["!"], ["%"]) else words
    return [word[word.startswith("!") :] for word in rest[:1]] + rest[1:]
