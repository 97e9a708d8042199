"""The download caches of Hugging Face and ModelScope, read as plain folders."""

from __future__ import annotations

import os
import re
from typing import Iterator, Mapping, NamedTuple

from preflight.base.files import read_small_file
from preflight.model.record import Place

# transformers 4 prefers its own variables to the hub's.
_TRANSFORMERS_VARIABLES = ("TRANSFORMERS_CACHE", "PYTORCH_TRANSFORMERS_CACHE", "PYTORCH_PRETRAINED_BERT_CACHE")
# Where the owners' folders sit under MODELSCOPE_CACHE has moved from release to release.
_MODELSCOPE_LAYOUTS = (("hub", "models"), ("models",), ("hub",), ())
_MODELSCOPE_VARIABLES = ("USE_MODELSCOPE_HUB", "UNSLOTH_USE_MODELSCOPE")


class Cached(NamedTuple):
    name: str
    place: Place
    folder: str


def cached_models(env: Mapping[str, str]) -> Iterator[Cached]:
    for root in _huggingface_roots(env):
        for entry in _entries(root):
            if entry.startswith("models--"):
                name = entry[len("models--") :].replace("--", "/")
                yield Cached(name, "huggingface-cache", os.path.join(root, entry))
    modelscope = _path(env, "MODELSCOPE_CACHE") or os.path.join(_home(env), ".cache", "modelscope")
    for layout in _MODELSCOPE_LAYOUTS:
        yield from _modelscope_models(os.path.join(modelscope, *layout))


def modelscope_variable(env: Mapping[str, str]) -> str | None:
    """The variable that makes the job download from ModelScope, or None if it downloads from Hugging Face."""
    return next((name for name in _MODELSCOPE_VARIABLES if env.get(name, "").lower() in ("1", "true", "y")), None)


def files_folder(folder: str) -> str | None:
    """The folder that holds config.json: this one, or the snapshot in it that `main` means, or its newest."""
    if _has_config(folder):
        return folder
    snapshots = os.path.join(folder, "snapshots")
    usable = [os.path.join(snapshots, entry) for entry in _entries(snapshots)]
    usable = [snapshot for snapshot in usable if _has_config(snapshot)]
    main = os.path.join(folder, "refs", "main")
    if len(usable) > 1 and os.path.isfile(main):
        current = os.path.join(snapshots, os.fsdecode(read_small_file(main)).strip())
        if current in usable:
            return current
    return max(usable, key=os.path.getmtime, default=None)


def download_folder(env: Mapping[str, str], *, old_variables: bool) -> str:
    """Where a download would go. `old_variables` says that this transformers reads TRANSFORMERS_CACHE."""
    return _huggingface_roots(env)[0 if old_variables else -1]


def unfinished_bytes(snapshot: str) -> int | None:
    """The size of the partly downloaded files of this snapshot's repository, or None if it has none."""
    blobs = os.path.join(os.path.dirname(os.path.dirname(snapshot)), "blobs")
    sizes = [file_size(os.path.join(blobs, entry)) for entry in _entries(blobs) if entry.endswith(".incomplete")]
    return sum(sizes) if sizes else None


def file_size(path: str) -> int:
    try:
        return os.path.getsize(path)
    except OSError:  # absent, or renamed by a download that is still running
        return 0


def _huggingface_roots(env: Mapping[str, str]) -> list[str]:
    user_cache = _path(env, "XDG_CACHE_HOME") or os.path.join(_home(env), ".cache")
    hub_home = _path(env, "HF_HOME") or os.path.join(user_cache, "huggingface")
    hub_cache = _path(env, "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE") or os.path.join(hub_home, "hub")
    return [root for root in (_path(env, *_TRANSFORMERS_VARIABLES), hub_cache) if root]


def _modelscope_models(root: str) -> Iterator[Cached]:
    for owner in _entries(root):
        folder = os.path.join(root, owner)
        if "--" in owner:
            yield Cached(owner.replace("--", "/"), "modelscope-cache", folder)
        elif owner not in ("hub", "models", "datasets") and not owner.startswith("."):
            for entry in _entries(folder):
                # ModelScope writes the dots of a name as three underscores.
                yield Cached(f"{owner}/{entry.replace('___', '.')}", "modelscope-cache", os.path.join(folder, entry))


def _has_config(folder: str) -> bool:
    return os.path.isfile(os.path.join(folder, "config.json"))


def _entries(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:  # a cache that is absent or closed to this user holds nothing to load
        return []


def _path(env: Mapping[str, str], *variables: str) -> str | None:
    for variable in variables:
        if env.get(variable):
            # As huggingface_hub does, leave a variable that isn't set as it is written.
            return re.sub(r"\$\{?(\w+)\}?", lambda found: env.get(found[1], found[0]), expand_home(env[variable], env))
    return None


def _home(env: Mapping[str, str]) -> str:
    return env.get("USERPROFILE" if os.name == "nt" else "HOME") or os.path.expanduser("~")


def expand_home(path: str, env: Mapping[str, str]) -> str:
    return _home(env) + path[1:] if path[:2] in ("~", "~/", "~" + os.sep) else path
