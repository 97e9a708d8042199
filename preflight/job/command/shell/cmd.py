"""A text for Windows' cmd, written again for bash, so that one reader follows both."""

from __future__ import annotations

import re
import shlex

from preflight.job.command.shell import UNKNOWN

_VARIABLE = r"%~dp0|%~?[a-z]*\d|%\*|%%~?\w|%[^%\s\"]+%|![A-Za-z_]\w*!"
_TOKEN = re.compile(rf'{_VARIABLE}|\\"|\^.|\d?>>?(?:&\d)?|&&|\|\||[^\s"%!^&|<>\\\d]+|.', re.IGNORECASE)
_SET = re.compile(r'set\s+(?:/([ap])\s+)?(")?([^\s="]+?)\s*([-+*/]?)=(.*)', re.IGNORECASE)
_WORD = r'(?:"[^"]*"|[^\s="])+'
_IF = re.compile(
    rf"if\s+(?:/i\s+)?(not\s+)?(?:(defined|exist|errorlevel)\s+({_WORD})"
    rf"|({_WORD})\s*(==|\s(?:equ|neq|lss|leq|gtr|geq)\s)\s*({_WORD}))\s*(.*)",
    re.IGNORECASE,
)
_FOR = re.compile(r"for\s.*?\sdo\s+(.*)", re.IGNORECASE)
_QUIET = re.compile(r"(?:rem|echo|pause|title|chcp|cls|color|setlocal|endlocal|timeout)\b|:|$", re.IGNORECASE)
_FIRST_COMMAND = re.compile(r'((?:"[^"]*"|\^.|>&|[^&"])*)(?:&&?(.*))?')
_SIGNS = {"==": "=", "equ": "=", "neq": "!=", "lss": "-lt", "leq": "-le", "gtr": "-gt", "geq": "-ge"}
_MOST_ON_A_LINE = 32


def from_cmd(text: str) -> str:
    """Return the bash for a batch file. A variable becomes an array of the words in it."""
    lines: list[str] = []
    ends: list[str] = []  # of the blocks that are open
    for line in re.sub(r"\^[ \t]*\r?\n", "", text).splitlines():
        line = line.strip()
        if line.startswith(")") and ends:
            closing, otherwise = ends.pop(), re.fullmatch(r"(?i)\)\s*else\s*(.*)", line)
            lines += ["else :", *_statements(otherwise[1], ends, closing)] if otherwise else [closing]
        else:
            lines += _statements(line, ends)
    return "\n".join([*lines, *reversed(ends)])


def _statements(line: str, ends: list[str], closing: str = "", depth: int = 0) -> list[str]:
    """Return the bash for one line, and then `closing`. Where the line opens a block, that waits in `ends`."""
    line = line.lstrip("@ \t")
    if line == "(":
        ends.append(closing)
        return []
    if depth > _MOST_ON_A_LINE:
        return [f"eval {UNKNOWN}", closing]
    if match := _IF.fullmatch(line):
        return [f"if {_condition(match)}; then :", *_statements(match[7], ends, f"fi\n{closing}", depth + 1)]
    if match := _FOR.fullmatch(line):
        return [f"for _ in {UNKNOWN}; do :", *_statements(match[1], ends, f"done\n{closing}", depth + 1)]
    if line.startswith("(") and line.endswith(")"):
        then, *otherwise = re.split(r"(?i)\)\s*else\s*\(", line[1:-1], maxsplit=1)
        sides = [_statements(side, [], depth=depth + 1) for side in (then, *otherwise)]
        return [*sides[0], *(["else :", *sides[1]] if otherwise else []), closing]
    match = _FIRST_COMMAND.fullmatch(line)
    if re.match(r"(?i)rem\b|:", line) or not (match and match[2]):
        return [_command(line), closing]
    return [_command(match[1].strip()), *_statements(match[2], ends, closing, depth + 1)]


def _condition(match: re.Match[str]) -> str:
    if (match[2] or "").lower() == "defined":
        test = f"-v {_name(match[3])}"
    elif match[2]:
        test = f"-n {UNKNOWN}"
    else:
        left, right = (_words('"' + match[side].replace('"', "") + '"') for side in (4, 6))
        test = f"{left} {_SIGNS[match[5].strip().lower()]} {right}"
    return f"[[ {'! ' * bool(match[1])}{test} ]]"


def _command(line: str) -> str:
    if _QUIET.match(line):
        return ":"
    if match := _SET.fullmatch(line):
        name, value = _name(match[3]), match[5].rpartition('"')[0] if match[2] else match[5]
        if (match[1] or "").lower() == "a":
            expression = re.sub(r"[^\w\s+*/()-]", "", value).upper()
            return f"let {shlex.quote(f'{name}{match[4]}={expression}')}; export {name}"
        return f"{name}=({UNKNOWN if match[1] else _words(value, has_operators=False)}); export {name}"
    if re.match(r"(?i)goto\s+:?eof\b|exit\b", line):
        return "exit"
    if re.match(r"(?i)goto\s|call\s+:", line):
        return f"eval {UNKNOWN}"  # jumps are not followed
    if match := re.fullmatch(r"(?i)(?:cd|chdir|pushd)\s+(?:/d\s+)?(.*)", line):
        return "cd " + _words('"' + match[1].replace('"', "") + '"')
    return _words(re.sub(r"(?i)^call\s+", "", line))


def _words(text: str, *, has_operators: bool = True) -> str:
    pieces, is_quoted = [], False
    for token in _TOKEN.findall(text):
        if token == '"':
            is_quoted = not is_quoted
            pieces.append("''")
        elif len(token) > 1 and token[0] in "%!":
            pieces.append(_variable(token, "*" if is_quoted else "@"))
        elif not is_quoted and (token.isspace() or (has_operators and (token in ("|", "||", "<") or ">" in token))):
            pieces.append(token)
        else:
            is_escape = token == '\\"' or (token[0] == "^" and not is_quoted)
            pieces.append("'" + token[is_escape:].replace("'", "'\\''") + "'")
    return "".join(pieces)


def _variable(token: str, spread: str) -> str:
    if token.lower() == "%~dp0":
        return '"$(cd "$(dirname "$0")" && pwd)"/'
    if token.upper() == "%CD%":
        return '"$PWD"'
    if token == "%*":
        return f'"${spread}"'
    if re.fullmatch(r"%~?\d", token):
        return f'"${token[-1]}"' if spread == "*" else f'${{{token[-1]}:+"${token[-1]}"}}'
    name = token[1:-1].upper()
    if not re.fullmatch(r"[A-Z_]\w*", name, re.ASCII) or name in ("DATE", "TIME", "RANDOM", "ERRORLEVEL"):
        return UNKNOWN
    return f'"${{{name}[{spread}]-${name}}}"'  # one that nothing has set is unknown


def _name(text: str) -> str:
    """Return a variable's name for bash. cmd ignores its case."""
    return re.sub(r"^(?=\d)|\W", "_", text.upper(), flags=re.ASCII)
