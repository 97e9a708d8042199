"""Reading an installed parser, without importing it. The readers are loaded only when the cache can't answer."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Callable

from preflight.base.cache import file_stamp
from preflight.base.libraries import module_of
from preflight.libraries.installed import cached_reading
from preflight.libraries.parsers import facts
from preflight.libraries.record import InstalledCode

if TYPE_CHECKING:
    from preflight.libraries.parsers.source import Source
    from preflight.libraries.readers import Read, Topics


def read_parser(package: str, version: str, folder: str, reader: Callable[[Source], Topics]) -> InstalledCode:
    like = (facts.neighbours(package, version) or facts.versions(package)[:1])[-1]

    def differences(read: Read) -> dict[str, Any]:
        from preflight.libraries.parsers.source import Source

        found, released = reader(Source(module_of(package), read)), facts.PackageFacts(package, like)
        pairs = {topic: (found.get(topic, set()), released.words(topic)) for topic in (*facts.topics(package), *found)}
        return {
            "added": {topic: sorted(has - had) for topic, (has, had) in pairs.items() if has - had},
            "removed": {topic: sorted(had - has) for topic, (has, had) in pairs.items() if had - has},
        }

    found = cached_reading(f"parser-{package}", folder, [like, file_stamp(facts.facts_file(package))], differences)
    added, removed = ({topic: tuple(words) for topic, words in found[side].items()} for side in ("added", "removed"))
    return InstalledCode(version, like, added, removed)
