"""Finding names in Python source. It is scanned, since `ast` is slow and refuses syntax newer than this Python."""

from __future__ import annotations

import re

from preflight.libraries.facts import ANY_NAME

_STRING_OR_COMMENT = re.compile(
    r"""\"\"\"[\s\S]*?\"\"\"|'''[\s\S]*?'''|("(?:[^"\\\n]+(?=["\\])|\\.)*"|'(?:[^'\\\n]+(?=['\\])|\\.)*')|#.*"""
)
# A definition runs on over blank lines, deeper lines, and the bracket that closes its signature.
_DEFINITION = re.compile(r"^( *)(?:async +)?(?:def|class) +(\w+).*(?:\n\1[ )].*|\n *$)*", re.MULTILINE)
_IMPORT = re.compile(r"^ *(?:from +(\S+) +)?import +(\([^)]*\)|(?:.*\\\n)*.*)", re.MULTILINE)
_ASSIGNMENT = re.compile(r"^ *\(?(\w+(?: *, *\w+)*)\)? *(?::[^=\n]+)?=(?!=)", re.MULTILINE)
_BOUND = re.compile(r"(===?|~=|!=|<=|>=|<|>) *v?(\d+(?:\.\d+)*)(\.\*)?([^,]*)")


def code_of(source: str) -> str:
    """The source without comments and triple-quoted strings."""
    return _STRING_OR_COMMENT.sub(lambda found: found[1] or "", source)


def class_body(code: str, name: str) -> str:
    found = re.search(rf"^class {name}\b.*(?:\n[ )].*|\n$)*", code, re.MULTILINE)
    return found[0] if found else ""


def dataclass_fields(code: str, name: str) -> set[str]:
    return set(re.findall(r"^    ([a-z]\w*) *:(?! *$)", class_body(code, name), re.MULTILINE))


def enum_values(code: str, name: str) -> set[str]:
    return set(re.findall(r'^    [A-Z]\w* = "([^" ]+)"', class_body(code, name), re.MULTILINE))


def assigned(code: str, name: str) -> str:
    """Each top-level statement that assigns to the name or updates it."""
    return "\n".join(re.findall(rf"^{name}\b.*(?:\n[ )\]}}].*|\n$)*", code, re.MULTILINE))


def top_level_names(code: str, *, except_from: str | None = None) -> set[str]:
    """What a module binds, in any branch. Imports from modules that start with `except_from` are left out."""
    outline = _DEFINITION.sub(r"\1\2 = ...", code)
    names = {name.strip() for targets in _ASSIGNMENT.findall(outline) for name in targets.split(",")}
    for module, imported in _IMPORT.findall(outline):
        if except_from and module.startswith(except_from):
            names.add(ANY_NAME)
        else:
            items = (item.split() for item in re.sub(r"[()\\]", " ", imported).split(","))
            names.update(words[-1].partition(".")[0] for words in items if words)
    if "__getattr__" in names or "globals()[" in outline.replace('globals()["__file__"]', ""):
        names.add(ANY_NAME)
    return names


def plain_specifier(specifier: str) -> str:
    """A PEP 440 specifier in release numbers alone: "~=1.2" is ">=1.2,==1.*", and "<2.0.dev0" is "<2.0"."""
    bounds = []
    for sign, numbers, wildcard, suffix in _BOUND.findall(specifier):
        if sign == "~=":
            bounds += [f">={numbers}", f"=={numbers.rpartition('.')[0]}.*"]
        elif sign in ("==", "===", "!="):
            if sign != "!=" or not suffix.strip():
                bounds.append(f"{sign[:2]}{numbers}{wildcard}")
        else:
            bounds.append(f"{'>=' if sign == '>' and suffix.strip() else sign}{numbers}")
    return ",".join(sorted(bounds, key=lambda bound: (bound[0] != ">", bound)))
