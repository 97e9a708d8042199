"""The variables of a tried command: our code rides along, caches are in the shadow, and trackers are off."""

from __future__ import annotations

import os
from typing import Mapping

from preflight.rehearsal.child.rider.orders import Orders
from preflight.rehearsal.child.shadow import open_folder, shadow_of
from preflight.rehearsal.trial.command import SITE

_CACHE_VARIABLES = """
    HOME XDG_CACHE_HOME XDG_CONFIG_HOME HF_HOME HF_HUB_CACHE HUGGINGFACE_HUB_CACHE TRANSFORMERS_CACHE HF_DATASETS_CACHE
    HF_MODULES_CACHE HF_ASSETS_CACHE HF_XET_CACHE MODELSCOPE_CACHE TORCH_HOME TORCH_EXTENSIONS_DIR TRITON_HOME
    CUDA_CACHE_PATH MPLCONFIGDIR NUMBA_CACHE_DIR UNSLOTH_COMPILE_LOCATION VLLM_CACHE_ROOT UV_CACHE_DIR WANDB_DIR
"""
# Libraries resolve the links in these paths before they write, so they are opened beforehand.
_CACHES_AT_HOME = (".cache/huggingface/hub", ".cache/huggingface/datasets", ".cache/modelscope/hub", ".cache/uv", ".nv")
_SILENT = {
    **dict.fromkeys(("WANDB_MODE", "SWANLAB_MODE"), "disabled"),
    **dict.fromkeys(("DO_NOT_TRACK", "AXOLOTL_DO_NOT_TRACK", "HF_HUB_DISABLE_TELEMETRY", "CLEARML_OFFLINE_MODE"), "1"),
    **dict.fromkeys(("UNSLOTH_DISABLE_STATISTICS", "VLLM_NO_USAGE_STATS", "COMET_DISABLE_AUTO_LOGGING"), "1"),
    "COMET_START_ONLINE": "0",
    "NEPTUNE_MODE": "debug",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    "UV_NO_SYNC": "1",
    "PREFLIGHT": "off",  # a script's own hook would judge the cut model
}


def with_site_first(variables: Mapping[str, str]) -> dict[str, str]:
    return {**variables, "PYTHONPATH": os.pathsep.join(filter(None, (SITE, variables.get("PYTHONPATH"))))}


def trial_environment(variables: Mapping[str, str], orders: Orders, folder: str) -> dict[str, str]:
    environment = {**with_site_first(variables), **_SILENT, "PWD": folder}
    temporary = os.path.join(orders.work, "tmp")
    os.mkdir(temporary)
    environment.update(dict.fromkeys(("TMPDIR", "TEMP", "TMP"), temporary))
    environment["MLFLOW_TRACKING_URI"] = f"sqlite:///{os.path.join(temporary, 'mlflow.db')}"
    # What the first run compiles serves the second too.
    for name in ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"):
        environment[name] = os.path.join(orders.scratch, name.lower())
    if os.name == "nt":  # where there is no shadow
        return {**environment, "HF_DATASETS_CACHE": temporary, "HF_MODULES_CACHE": os.path.join(temporary, "modules")}
    for name in filter(variables.get, _CACHE_VARIABLES.split()):
        if os.path.isabs(os.path.expanduser(variables[name])):
            environment[name] = shadow_of(variables[name], orders.root)
            for below in {"HOME": _CACHES_AT_HOME, "HF_HOME": ("hub", "datasets")}.get(name, ("",)):
                open_folder(os.path.join(environment[name], below), orders.scratch)
    return environment
