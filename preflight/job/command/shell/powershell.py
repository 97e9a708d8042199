"""A text for PowerShell, written again for bash, so that one reader follows both."""

from __future__ import annotations

import re
import shlex
from typing import Iterator, Sequence

from preflight.job.command.shell import UNKNOWN

_VARIABLE = r"\$\{[^}]*\}|\$(?:env:|script:|global:)?\w+"
_TOKEN = re.compile(
    rf"""(?P<skipped><\#.*?\#>|(?<!\S)\#[^\n]*)
    |(?P<space>`[ \t]*\n|[^\S\n]+)
    |@(?P<here>['"])\n.*?\n(?P=here)@
    |'(?:[^']|'')*'|"(?:[^"`]|`.|"")*"
    |(?:{_VARIABLE})(?:\[\d+\])?|[@$]\(|@\{{|@\w+|`.|&&|\|\||[\d*]?>>?(?:&\d)?|\+=|[^\s'"$`;|(){{}},=<>&]+|.""",
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)
_CLOSERS = {"(": ")", "@(": ")", "$(": ")", "@{": "}", "{": "}"}
_CONSTANTS = {"$true": "True", "$false": "False", "$null": "''", "$args": '"$@"', "$pwd": '"$PWD"', "$home": '"$HOME"'}
_SIGNS = {"-eq": "=", "-ne": "!=", **{sign: sign for sign in ("-lt", "-le", "-gt", "-ge")}}
_MOVES = {"cd": "cd", "set-location": "cd", "sl": "cd", "push-location": "pushd", "pop-location": "popd"}
_MOST_NESTED = 32

Tokens = Sequence[str]  # a group in brackets is one token


def from_powershell(text: str, depth: int = 0) -> str:
    """Return the bash for a PowerShell script. An expression other than a text, a number or a list is unknown."""
    if depth > _MOST_NESTED:
        return f"eval {UNKNOWN}"
    text = re.sub(
        r"(?i)\}\s*\n\s*(?=else|catch|finally)|(?<=\))\s*\n\s*(?=\{)", lambda match: match[0][:1].strip(), text
    )
    statements = _split(list(_tokens(text.replace("\r\n", "\n"))), ("\n", ";", "&&"))
    return "\n".join([":", *(_statement(statement, depth) for statement in statements)])


def _tokens(text: str) -> Iterator[str]:
    closers: list[str] = []
    start = 0
    for match in _TOKEN.finditer(text):
        start = start if closers else match.start()
        if match[0] in _CLOSERS:
            closers.append(_CLOSERS[match[0]])
        elif closers and match[0] == closers[-1]:
            closers.pop()
        if not closers:
            is_blank = match["skipped"] or match["space"]
            yield " " if is_blank and start == match.start() else text[start : match.end()]
    if closers:
        yield UNKNOWN


def _split(tokens: Tokens, marks: tuple[str, ...]) -> list[list[str]]:
    parts: list[list[str]] = [[]]
    for token in tokens:
        if token in marks:
            parts.append([])
        elif token != " " or parts[-1]:
            parts[-1].append(token)
    return [part for part in parts if part]


def _inside(group: str) -> list[str]:
    return list(_tokens(group[group.index(group.lstrip("@$")[0]) + 1 : -1]))


def _statement(tokens: Tokens, depth: int) -> str:
    solid = [token for token in tokens if token != " "]
    first, blocks = solid[0].lower(), [token for token in solid if token.startswith("{")]
    if first == "param" and solid[1:]:
        return "\n".join(_parameter(one) for one in _split(_inside(solid[1]), (",",)))
    if first == "if" and blocks:
        conditions = [_condition(_inside(token)) for token in solid if token.startswith("(")]
        heads = [f"{'elif' if number else 'if'} {test}; then" for number, test in enumerate(conditions)] + ["else"]
        bodies = [f"{head}\n{from_powershell(block[1:-1], depth + 1)}" for head, block in zip(heads, blocks)]
        return "\n".join([*bodies, "fi"])
    if blocks:
        body = from_powershell(blocks[0][1:-1], depth + 1)
        if first == "try":
            return body
        names = [_name(token) for group in solid[1:2] for token in re.findall(r"\$\w+", group)[:1] if first != "while"]
        name = names[0] if names and first.startswith("for") else "_"
        return f"for {name} in {UNKNOWN}; do\n{body}\ndone"
    if "=" in solid[1:3] or "+=" in solid[1:2]:
        sign = next(token for token in solid if token in ("=", "+="))
        target = solid[solid.index(sign) - 1]
        if target.startswith("$"):
            return _assignment(target, sign, tokens[tokens.index(sign) + 1 :])
    if first in ("exit", "return", "throw"):
        return "exit"
    if first.startswith(("write-", "[", "$")):
        return ":"
    words = _split(tokens[first in ("&", ".") :], (" ",))
    return " ".join(_MOVES.get(first, "") if word == [solid[0]] and first in _MOVES else _word(word) for word in words)


def _parameter(tokens: Tokens) -> str:
    """Return the bash that gives a script's parameter the value after its `-Name`, or else its default."""
    target = next((token for token in tokens if token.startswith("$")), "$_")
    default = _assignment(target, "=", tokens[tokens.index("=") + 1 :] if "=" in tokens else ["$null"])
    name = _name(target)
    # Where the first argument has no name, the parameters take them in an order that isn't followed.
    return f"""{default}; [[ $# = 0 || $1 = -* ]] || {name}={UNKNOWN}
        before=; for word; do [[ ${{before^^}} = -{name} ]] && {name}=$word
        [[ ${{word^^}} = -{name} ]] && {name}=True; before=$word; done"""


def _assignment(target: str, sign: str, tokens: Tokens) -> str:
    name = _name(target)
    solid = [token for token in tokens if token.strip()]
    is_list = len(solid) == 1 and solid[0].startswith("@(")
    items = [
        [token for token in item if token.strip()]
        for item in _split(_inside(solid[0]) if is_list else solid, (",", "\n"))
    ]
    values = " ".join(_value(item) for item in items if item)
    if "[" in target or (sign == "+=" and target.lower().startswith("$env:")):
        sign, values = "=", UNKNOWN
    return f"{name}{sign}({values})" + (f"; export {name}" if target.lower().startswith("$env:") else "")


def _value(tokens: Tokens) -> str:
    is_plain = len(tokens) == 1 and (tokens[0][0] in "'\"$@" or re.fullmatch(r"-?[\d.]+(?:e-?\d+)?", tokens[0]))
    return _word(tokens) if is_plain else UNKNOWN


def _condition(tokens: Tokens) -> str:
    solid = [token for token in tokens if token.strip()]
    if len(solid) == 3 and solid[1].lower() in _SIGNS:
        left, right = (_value([solid[side]]).replace("[@]", "[*]") for side in (0, 2))
        return f"[[ {left} {_SIGNS[solid[1].lower()]} {right} ]]"
    is_negated = solid[:1] in (["-not"], ["!"])
    if len(solid) == 1 + is_negated and re.fullmatch(_VARIABLE, solid[-1], re.IGNORECASE):
        value = _word(solid[-1:]).replace("[@]", "[*]")
        return f"{'! ' * is_negated}[[ {value} && {value} != False && {value} != 0 ]]"
    return f"[[ -n {UNKNOWN} ]]"


def _word(tokens: Tokens) -> str:
    return "".join(map(_piece, tokens))


def _piece(token: str) -> str:
    if token in ("|", "||") or re.fullmatch(r"\d?>>?(?:&\d)?", token):
        return token
    if token[0] == "'" and len(token) > 1:
        return shlex.quote(token[1:-1].replace("''", "'"))
    if token[0] == '"' and len(token) > 1:
        parts = re.findall(rf'{_VARIABLE}|\$\([^)]*\)|`.|""|[^$`"]+|.', token[1:-1], re.DOTALL | re.IGNORECASE)
        return "".join(_in_quotes(part) for part in parts) or "''"
    if token.lower() == "$psscriptroot":
        return '"$(cd "$(dirname "$0")" && pwd)"'
    if re.fullmatch(rf"{_VARIABLE}|@\w+", token, re.IGNORECASE):
        name = _name(token)
        return _CONSTANTS.get("$" + token[1:].lower(), f'"${{{name}[@]-${name}}}"')
    if match := re.fullmatch(r"(\$\w+)\[(\d+)\]", token):
        return (
            f'"${{{int(match[2][:4]) + 1}}}"'
            if match[1].lower() == "$args"
            else f'"${{{_name(match[1])}[{match[2]}]}}"'
        )
    is_expression = len(token) > 1 and token[0] in "$@({"
    return UNKNOWN if is_expression else shlex.quote(token[1:] if token[0] == "`" else token)


def _in_quotes(part: str) -> str:
    if part[0] == "$" and len(part) > 1:
        return _piece(part).replace("[@]", "[*]")
    return shlex.quote(part[1:] if part == '""' or part[0] == "`" else part)


def _name(variable: str) -> str:
    """Return a variable's name for bash. PowerShell ignores its case."""
    name = variable.partition("[")[0].rpartition(":")[2].strip("$@{}").upper()
    return re.sub(r"^(?=\d|$)|\W", "_", name, flags=re.ASCII)
