"""The shell's patterns, such as `*.json`: matching, trimming and replacing."""

from __future__ import annotations

import re
from typing import Iterable

from preflight.job.command.shell import UNKNOWN

_WILDCARD = re.compile(r"\*+|\?|\[[!^]?(?:\w-\w|[^\]\[\\])+\]|.", re.DOTALL)
_MOST_TRIES = 10**7  # each star multiplies the ways in which a text may match


class Pattern:
    """A pattern, from pieces of text that each say whether they were quoted."""

    def __init__(self, pieces: Iterable[tuple[str, bool]]) -> None:
        self.source = ""
        self.stars = 0
        self.is_known = True
        for text, is_quoted in pieces:
            self.is_known &= UNKNOWN not in text and (is_quoted or "[:" not in text)
            self.source += re.escape(text) if is_quoted else _WILDCARD.sub(self._translated, text)

    def _translated(self, match: re.Match[str]) -> str:
        text = match[0]
        if text[0] == "*":
            self.stars += 1
            return ".*"
        if len(text) == 1:
            return "." if text == "?" else re.escape(text)
        is_negated = text[1] in "!^" and len(text) > 3
        members = re.findall(r"(\w)-(\w)|(.)", text[1 + is_negated : -1], re.DOTALL)
        inside = "".join(re.escape(one) or f"{min(low, high)}-{high}" for low, high, one in members)
        return f"[{'^' * is_negated}{inside}]"

    def _compiled_for(self, text: str) -> re.Pattern[str] | None:
        if not self.is_known or UNKNOWN in text or max(len(text), 2) ** min(self.stars + 1, 32) > _MOST_TRIES:
            return None
        return re.compile(self.source, re.DOTALL)

    def matches(self, text: str) -> bool | None:
        if self.source == ".*":
            return True
        compiled = self._compiled_for(text)
        return None if compiled is None else bool(compiled.fullmatch(text))

    def trimmed(self, text: str, operator: str) -> str:
        """Return the text without the shortest (`#`, `%`) or the longest (`##`, `%%`) start or end that matches."""
        compiled = self._compiled_for(text)
        if compiled is None:
            return UNKNOWN
        cuts = range(len(text) + 1)[:: 1 if operator in ("#", "%%") else -1]
        if operator[0] == "#":
            return next((text[cut:] for cut in cuts if compiled.fullmatch(text, 0, cut)), text)
        return next((text[:cut] for cut in cuts if compiled.fullmatch(text, cut)), text)

    def replaced(self, text: str, operator: str, replacement: str) -> str:
        """Return the text with one match (`/`), all (`//`), its start (`/#`) or its end (`/%`) replaced."""
        if self._compiled_for(text) is None or "&" in replacement or len(text) * len(replacement) > _MOST_TRIES:
            return UNKNOWN  # what `&` means depends on the release of bash
        if not self.source and operator in ("/", "//"):
            return text
        source = {"/#": rf"\A{self.source}", "/%": rf"{self.source}\Z"}.get(operator, self.source)
        count = int(operator != "//" or self.source == ".*")
        return re.sub(source, lambda match: replacement, text, count=count, flags=re.DOTALL)
