"""No weights come from a hub, and nothing goes to one or to an experiment tracker."""

from __future__ import annotations

import fnmatch
import inspect
import os
from types import ModuleType
from typing import Any

from .ride import Ride, wrap

WEIGHT_FILES = ("*.safetensors", "*.bin", "*.pt", "*.pth", "*.ckpt", "*.gguf", "*.h5", "*.msgpack", "*.onnx*", "*.ot")
_CHANGES_THE_HUB = ("create_", "upload_", "preupload_", "delete_", "update_", "push_", "move_", "super_squash", "sync_")


def is_weight_file(name: str) -> bool:
    return any(fnmatch.fnmatch(name, pattern) for pattern in WEIGHT_FILES) and name != "training_args.bin"


def withhold_weights(ride: Ride, module: Any) -> None:
    """Leave an empty file in place of each file of weights. Every kind of download ends in this one function."""
    if not hasattr(module, "_download_to_tmp_and_move"):  # before huggingface_hub 0.23

        @wrap(module, "hf_hub_download")
        def download_by_name(original: Any, repo_id: str, filename: str, **keywords: Any) -> Any:
            is_local = keywords.pop("local_files_only", False) or is_weight_file(filename)
            return original(repo_id, filename, local_files_only=is_local, **keywords)

    @wrap(module, "_download_to_tmp_and_move")
    def download(original: Any, *arguments: Any, **keywords: Any) -> Any:
        given = inspect.signature(original).bind(*arguments, **keywords).arguments
        if not is_weight_file(given["filename"]):
            return original(*arguments, **keywords)
        ride.send("withheld")
        return given["destination_path"].touch()


def withhold_modelscope_weights(ride: Ride, module: ModuleType) -> None:
    @wrap(module, "snapshot_download")
    def download(original: Any, *arguments: Any, **keywords: Any) -> Any:
        key = (
            "ignore_patterns" if "ignore_patterns" in inspect.signature(original).parameters else "ignore_file_pattern"
        )
        ignored = keywords.get(key) or []
        keywords[key] = [*([ignored] if isinstance(ignored, str) else ignored), *WEIGHT_FILES]
        ride.send("withheld")
        return original(*arguments, **keywords)


def stop_pushes(ride: Ride, module: Any) -> None:
    """Make each call that would change a repository do nothing."""
    client = getattr(module, "HfApi", None) or module.HubApi

    def nothing(*arguments: Any, **keywords: Any) -> Any:
        ride.unproved("the push to a hub, which was left out")
        name = keywords.get("repo_id") or next((each for each in arguments if isinstance(each, str)), "")
        return module.RepoUrl(name if "/" in name else f"user/{name}") if hasattr(module, "RepoUrl") else None

    for name in [name for name in vars(client) if name.startswith(_CHANGES_THE_HUB)]:
        setattr(client, name, nothing)
        if hasattr(module, name):  # the same method, bound to a client of the module's own
            setattr(module, name, nothing)


def stop_tracker(ride: Ride, module: ModuleType) -> None:
    """Turn a tracker off, whatever the script asks for. Its variables alone would yield to an argument."""

    @wrap(module, "init")
    def init(original: Any, *arguments: Any, **keywords: Any) -> Any:
        parameters = inspect.signature(original).parameters
        off = {"mode": "disabled", "space_id": None, "dataset_id": None}
        return original(*arguments, **{**keywords, **{key: off[key] for key in off if key in parameters}})

    wrap(module, "login")(lambda *_, **__: True)


def keep_mlflow_local(ride: Ride, module: ModuleType) -> None:
    wrap(module, "set_tracking_uri")(lambda original, *_, **__: original(os.environ.get("MLFLOW_TRACKING_URI")))
