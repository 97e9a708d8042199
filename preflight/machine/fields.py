"""Typed values out of a JSON object that a person may have written."""

from __future__ import annotations

import re
from typing import Mapping, NoReturn, TypeVar

from preflight.base.errors import InputError

T = TypeVar("T")

_VERSION = re.compile(r"v?([0-9][0-9A-Za-z.+!_-]{0,99})")
_AMOUNT = re.compile(r"[0-9]{1,12}(\.[0-9]+)?")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class Fields:
    """A key that is absent or null reads as None; a value of the wrong kind is an InputError that says where."""

    def __init__(self, values: Mapping[str, object], where: str) -> None:
        self.values = {key: value for key, value in values.items() if value is not None}
        self.where = where

    def refuse(self, key: str, expected: str) -> NoReturn:
        found = repr(self.values[key])[:60] if key in self.values else "missing"
        raise InputError(f"{self.where}{repr(key)[1:-1]} must be {expected}, not {found}")

    def text(self, key: str) -> str | None:
        value = self.values.get(key)
        if value is None:
            return None
        if not isinstance(value, (str, int, float)) or _CONTROL.search(str(value).strip()):
            self.refuse(key, "one line of text")
        return str(value).strip()

    def any_text(self, key: str) -> str:
        """With any character, and empty where absent."""
        value = self.values.get(key, "")
        return value if isinstance(value, str) else self.refuse(key, "text")

    def required_text(self, key: str) -> str:
        return self.text(key) or self.refuse(key, "one line of text")

    def version(self, key: str) -> str | None:
        if self.values.get(key, "") == "":
            return None
        found = _VERSION.fullmatch(str(self.values[key]).strip())
        if not found or isinstance(self.values[key], float):  # JSON reads 3.10 as 3.1
            self.refuse(key, 'a version in quotes, such as "3.10"')
        return found.group(1)

    def major_minor(self, key: str) -> tuple[int, int] | None:
        value = self.values.get(key)
        if value is None:
            return None
        text = ".".join(map(str, value)) if isinstance(value, list) else str(value).strip()
        found = re.fullmatch(r"([0-9]{1,2})(?:\.([0-9]))?|sm_?([0-9]{1,2})([0-9])", text)
        if not found or int(found.group(1) or 0) > 30:
            self.refuse(key, 'two numbers, such as "8.6"')
        return int(found.group(1) or found.group(3)), int(found.group(2) or found.group(4) or 0)

    def amount(self, key: str) -> int | None:
        if key not in self.values:
            return None
        text = str(self.values[key]).strip()
        return int(float(text)) if _AMOUNT.fullmatch(text) else self.refuse(key, "a number, zero or more")

    def flag(self, key: str) -> bool | None:
        if key not in self.values:
            return None
        flag = _FLAGS.get(str(self.values[key]).strip().lower())
        return self.refuse(key, "true or false") if flag is None else flag

    def choice(self, key: str, spellings: Mapping[str, T]) -> T | None:
        if key not in self.values:
            return None
        choice = spellings.get(str(self.values[key]).strip().lower())
        return choice or self.refuse(key, "one of " + ", ".join(dict.fromkeys(map(str, spellings.values()))))

    def table(self, key: str) -> Fields:
        value = self.values.get(key, {})
        if not isinstance(value, dict):
            self.refuse(key, "an object, in braces")
        return Fields(value, f"{self.where}{key}.")

    def tables(self, key: str) -> list[Fields] | None:
        items = self._list(key)
        return None if items is None else [items.table(position) for position in items.values]

    def texts(self, key: str) -> tuple[str, ...] | None:
        items = self._list(key)
        return None if items is None else tuple(items.required_text(position) for position in items.values)

    def _list(self, key: str) -> Fields | None:
        value = self.values.get(key)
        if value is None:
            return None
        if not isinstance(value, list):
            self.refuse(key, "a list, in square brackets")
        return Fields({f"[{position}]": item for position, item in enumerate(value)}, self.where + repr(key)[1:-1])
