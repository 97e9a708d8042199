"""Finding a model by name: a folder, the download caches, the catalogue, the hub, then a model of the same name."""

from __future__ import annotations

import os
from typing import Mapping

from preflight.base.errors import InputError
from preflight.base.files import read_json_object
from preflight.base.findings import Skip
from preflight.model.record import Model, Place
from preflight.model.sources import catalogue
from preflight.model.sources.caches import Cached, cached_models, expand_home, files_folder, modelscope_variable
from preflight.model.sources.names import is_hub_id, is_typo, key_of, refers_to, suggestions

_HUB_PAGES = ("https://huggingface.co/", "https://hf.co/")


def find_model(name: str, env: Mapping[str, str]) -> Model:
    """The model of this name or path.

    Raises InputError for a name that is known to be wrong. An unreachable hub gives a Model with a skip.
    """
    name = name.strip()
    if not name:
        raise InputError("the model's name is empty")
    path = expand_home(name, env)
    if os.path.isdir(path):
        return _from_folder(path)
    if os.path.isfile(path):
        return _from_config_file(path)
    if name.startswith(_HUB_PAGES):
        name = "/".join(name.split("/")[3:5])
    name = name.rstrip("/")
    if not is_hub_id(name):
        last_part = name.replace("\\", "/").rpartition("/")[2]
        raise InputError(f"model {name!r:.200} is neither a folder here nor a hub id{_hint(last_part[:100], env)}")
    return _from_caches(name, env) or catalogue.look_up(name) or _from_hub(name, env)


def _read_folder(name: str, place: Place, folder: str) -> Model:
    from preflight.model.sources.folder import list_files, read_model

    return read_model(name, place, os.path.join(folder, "config.json"), list_files(folder))


def _from_folder(path: str) -> Model:
    folder = files_folder(path)
    if folder:
        return _read_folder(_folder_name(folder), "folder", folder)
    adapter = os.path.join(path, "adapter_config.json")
    if os.path.isfile(adapter):
        base = read_json_object(adapter).get("base_model_name_or_path")
        raise InputError(f"{path} holds an adapter, not a model: name its base model" + (f", {base!r}" if base else ""))
    raise InputError(f"the folder {path} has no config.json")


def _from_config_file(path: str) -> Model:
    from preflight.model.sources.folder import read_model

    folder, file_name = os.path.split(os.path.abspath(path))
    if file_name == "config.json":
        return _from_folder(folder)
    if not file_name.lower().endswith(".json"):
        raise InputError(f"{path} is not a model: name a model's folder, or its config.json")
    return read_model(file_name, "folder", path, [])


def _folder_name(folder: str) -> str:
    """The model's name: the folder's last part, or the repository's name for a cached snapshot.

    The rest of the path is left out, since it can be private.
    """
    parts = os.path.abspath(folder).split(os.sep)
    if parts[-2:-1] == ["snapshots"] and "--" in parts[-3]:
        return "/".join(parts[-3].split("--")[-2:]).replace("models/", "", 1)
    return parts[-1]


def _from_caches(name: str, env: Mapping[str, str]) -> Model | None:
    copies = _cached_copies(name, env)
    typed = key_of(name)
    owners = {key_of(copy.name).owner for copy in copies}
    if not typed.owner and "" not in owners and len(owners) > 1:
        choices = " or ".join(sorted({copy.name for copy in copies}))
        raise InputError(f"several downloaded models are called {name}: say {choices}")
    if not copies:
        return None
    # The job would load the copy under exactly the name typed, from the cache of the hub that it uses.
    place = "modelscope-cache" if modelscope_variable(env) else "huggingface-cache"
    best = min(
        copies, key=lambda copy: (copy.name.lower() != name.lower(), bool(key_of(copy.name).owner), copy.place != place)
    )
    return _read_folder(best.name, best.place, best.folder)


def _cached_copies(name: str, env: Mapping[str, str]) -> list[Cached]:
    typed = key_of(name)
    # A name in the catalogue means that publisher's model, and not another owner's model of that name.
    same_model = {key_of(other) for other in catalogue.ids_of(name)}
    copies = []
    for copy in cached_models(env):
        key = key_of(copy.name)
        if key == typed or (key in same_model if same_model else refers_to(typed, key)):
            folder = files_folder(copy.folder)
            if folder:
                copies.append(copy._replace(folder=folder))
    return copies


def _from_hub(name: str, env: Mapping[str, str]) -> Model:
    from preflight.model.sources.hub import HubUnavailableError, fetch_model

    try:
        model = fetch_model(name, env)
    except HubUnavailableError as error:
        return _without_hub(name, str(error), env)
    if model is None:
        hint = _hint(name, env) or "; for a private one, set HF_TOKEN"
        raise InputError(f"no folder or hub repository is called {name}{hint}")
    return model


def _without_hub(name: str, why: str, env: Mapping[str, str]) -> Model:
    """The catalogue's model that this seems to be a copy of, or else an unknown model."""
    from preflight.model.sources.copies import find_copy

    copy = find_copy(name)
    # A publisher's name on ModelScope can be one letter from its name on the hub.
    if not (copy and (copy.figures_from == "copy" or modelscope_variable(env))):
        meant = [known for known in catalogue.known_names() if is_typo(name, known)]
        if meant:
            raise InputError(f"unknown model {name}; did you mean {meant[0]}?") from None
    if copy:
        reason = f"{name} was judged as a copy of {copy.copy_of}: its own files are not on this machine, and {why}"
        return copy._replace(skipped=(Skip("model", reason),))
    reason = f"{name} is not on this machine or in the catalogue, and {why}"
    close = suggestions(name, catalogue.known_names())
    if close:
        reason += f"; the catalogue's closest: {', '.join(close)}"
    return Model(name, skipped=(Skip("model", reason),))


def _hint(name: str, env: Mapping[str, str]) -> str:
    downloaded = [copy.name for copy in cached_models(env) if is_hub_id(copy.name) and files_folder(copy.folder)]
    close = suggestions(name, catalogue.known_names() + downloaded)
    return f"; did you mean {' or '.join(close)}?" if close else ""
