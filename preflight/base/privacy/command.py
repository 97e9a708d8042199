"""A training command as it may be shown."""

from __future__ import annotations

import re
from typing import Collection

from preflight.base.privacy.names import HOST, USER
from preflight.base.privacy.secrets import HIDDEN, stand_in_for
from preflight.base.privacy.variables import RECORDED_VARIABLES

_WORD = r"""(?s)(?:"(?:\\.|[^"\\])*"|'[^']*'|\\[^\r\n]|(?!&&)[^\s;|()\\])+"""
# Options whose names don't say what they hold: Slurm's, and DeepSpeed's lists of hosts.
_SLURM = {"-w": HOST, "-x": HOST, "--exclude": HOST, "-A": USER}
_BY_PROGRAM = {
    **dict.fromkeys(("srun", "sbatch", "salloc"), _SLURM),
    "deepspeed": {"-i": HOST, "--include": HOST, "-e": HOST, "--exclude": HOST},
}
# A variable as PowerShell, a notebook and Ray's overrides set it.
_OTHER_ASSIGNMENT = r"""(?i)(\$env:|%env +|\benv_vars\.)(\w+)( *= *| +(?=[^-\s`]))("[^"]*"|'[^']*'|[^\s;'"]+)"""
_VARIABLE = r"[A-Z][A-Z0-9_]*"


def without_private_values(command: str, hidden: dict[str, str]) -> str:
    """Return the command without the values of private options, or of variables that aren't recorded.

    The private values are added to `hidden`.
    """
    options = {name: kind for program, own in _BY_PROGRAM.items() if program in command for name, kind in own.items()}
    previous = ""

    def hide(name: str, value: str) -> str | None:
        value = value.strip("'\"")
        stand_in = stand_in_for(name, value) or (None if value.startswith("localhost") else options.get(name))
        if stand_in:
            hidden[value] = stand_in
        return stand_in

    def shown(match: re.Match[str]) -> str:
        nonlocal previous
        word, before, previous = match[0], previous, match[0]
        if before == "login" and not word.startswith("-"):  # `wandb login KEY`
            before = "--token"
        is_value = before.startswith("-") and "=" not in before and not word.startswith("--")
        if is_value and (stand_in := hide(before, word)):
            return stand_in
        if word[0] in "'\"" and word[-1] == word[0] and re.fullmatch(r"-[a-z]*c", before):  # a shell's own command
            inner = word[1:-1].replace("'\"'\"'", "'").replace('\\"', '"')
            return word[0] + without_private_values(inner, hidden) + word[0]
        name, equals, value = word.lstrip("'\"").partition("=")
        is_unlisted = (re.fullmatch(_VARIABLE, name) and name not in RECORDED_VARIABLES) or name == "--export"
        if not (equals and re.fullmatch(r"[\w.$:-]+", name)):
            return word
        stand_in = hide(name, value) or (HIDDEN if is_unlisted else None)
        return f"{name}={stand_in}" if stand_in else word

    def shown_variable(match: re.Match[str]) -> str:
        name, value = match[2], match[4].strip("'\"")
        return match[0] if name in RECORDED_VARIABLES else match[1] + name + match[3] + (hide(name, value) or HIDDEN)

    if "env" in command.lower():
        command = re.sub(_OTHER_ASSIGNMENT, shown_variable, command)
    return re.sub(_WORD, shown, command)


def without_values_of(command: str, options: Collection[str]) -> str:
    """Return the command without the text given to these options. Their names have underscores for dashes."""
    value = r"(?![-<>&])" + _WORD[len("(?s)") :]
    for option in options:
        name = "[-_]".join(map(re.escape, option.split("_")))
        command = re.sub(rf"(?s)(?<![\w-])(-{{1,2}}{name}[= ]){value}(?: +{value})*", rf"\1{HIDDEN}", command)
    return command
