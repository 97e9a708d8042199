"""Reading installed libraries, without importing them. The readers are loaded only when the cache can't answer."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING, Any, Callable, Collection

from preflight.base.cache import cached, file_stamp
from preflight.base.libraries import libraries_with
from preflight.libraries import facts
from preflight.libraries.record import InstalledCode

if TYPE_CHECKING:
    from preflight.libraries.readers import Read

READ_FROM_SOURCE = libraries_with("parsed")
_TORCH_BINDINGS = ("libtorch_python.so", "torch_python.dll")


def read_library(package: str, version: str, folder: str) -> InstalledCode:
    like = facts.equivalent_version(package, version) or facts.versions(package)[-1]
    found = cached_reading(f"code-{package}", folder, like, lambda read: _differences(package, like, read))
    added, removed = ({topic: tuple(names) for topic, names in found[side].items()} for side in ("added", "removed"))
    return InstalledCode(version, like, added, removed, tuple(found["unread"]), folder=folder)


def with_model_answers(code: InstalledCode, model_type: str | None, imports: Collection[str]) -> InstalledCode:
    """transformers' code, with what it says of one model. Reading it for every model would take seconds."""
    if code.folder is None:
        return code
    question = [model_type, sorted(imports)]
    answers = cached_reading("code-model", code.folder, question, lambda read: _answers(model_type, imports, read))
    present = tuple(pair for pair in answers if answers[pair])
    return code._replace(present=present, absent=tuple(pair for pair in answers if not answers[pair]))


def read_torch(version: str, folder: str) -> InstalledCode:
    paths = [os.path.join(folder, "lib", name) for name in _TORCH_BINDINGS]
    key = [paths, [file_stamp(path) for path in paths]]
    architectures = cached("code-torch", key, lambda: [name for path in paths for name in _architectures(path)])
    return InstalledCode(version, added={"architectures": tuple(architectures)} if architectures else {})


def _architectures(path: str) -> list[str]:
    """The GPU architectures in a torch binary, as `torch.cuda.get_arch_list()` gives them.

    A single name could be any string, so only a list of two or more counts.
    """
    import mmap

    if not os.path.isfile(path) or not os.path.getsize(path):
        return []
    listing = re.compile(rb"\0((?:sm|compute)_\d{2,3}[a-z]?(?: (?:sm|compute)_\d{2,3}[a-z]?)+)\0")
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        start = content.find(b"\0sm_")
        while start >= 0:
            found = listing.match(content[start : start + 1024])
            if found:
                return found[1].decode().split()
            start = content.find(b"\0sm_", start + 1)
    return []


def _differences(package: str, like: str, read: Read) -> dict[str, Any]:
    from preflight.libraries.readers import READERS

    added, removed, unread = {}, {}, []
    for topic, names in READERS[package](read).items():
        released = facts.names_in(package, topic, like)
        if names - released:
            added[topic] = sorted(names - released)
        if names and released - names:
            removed[topic] = sorted(released - names)
        if released and not names:
            unread.append(topic)
    return {"added": added, "removed": removed, "unread": unread}


def _answers(model_type: str | None, imports: Collection[str], read: Read) -> dict[str, bool]:
    from preflight.libraries.readers import ATTENTION_FLAGS, lacked_attention, model_folders, module_names

    answers: dict[str, bool] = {}
    folders = model_folders(read)
    if model_type in folders:
        lacked = lacked_attention(read, folders[model_type])
        answers.update({f"lacks_{kind}:{model_type}": kind in lacked for kind in ATTENTION_FLAGS})
    modules = {module: module_names(read, module) for module in {pair.partition(":")[0] for pair in imports}}
    for pair in sorted(imports):
        module, _, name = pair.partition(":")
        is_there = facts.is_importable(module, name, modules[module])
        if is_there is not None:
            answers[pair] = is_there
    return answers


def cached_reading(name: str, folder: str, question: object, reader: Callable[[Read], Any]) -> Any:
    """What `reader` gives, cached.

    It is kept with a stamp of each file that was read, so an edit in place is noticed too.
    """

    def stamps_of(paths: Collection[str]) -> dict[str, list[int]]:
        return {path: list(file_stamp(os.path.join(folder, path)) or ()) for path in paths}

    def compute() -> dict[str, Any]:
        texts: dict[str, str] = {}
        stamps: dict[str, list[int]] = {}

        def read(path: str) -> str:
            if path not in texts:
                stamps.update(stamps_of([path]))
                texts[path] = _text(os.path.join(folder, path))
            return texts[path]

        return {"result": reader(read), "stamps": stamps}

    key = [folder, question, file_stamp(facts.FACTS_FILE)]
    entry = cached(name, key, compute)
    stamps = stamps_of(entry["stamps"])
    return (entry if stamps == entry["stamps"] else cached(name, [key, stamps], compute))["result"]


def _text(path: str) -> str:
    if os.path.isdir(path):
        return "\n".join(os.listdir(path))
    if not os.path.isfile(path):
        return ""
    with open(path, encoding="utf-8", errors="replace") as file:
        return file.read()
