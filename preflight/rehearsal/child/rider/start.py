"""The rider's entry, as a Python process starts. It imports no library, and patches each as the job imports it."""

from __future__ import annotations

import faulthandler
import importlib
import json
import sys
from functools import partial
from types import ModuleType
from typing import Any

from ..after_import import patch_after_import
from .orders import Orders
from .ride import Ride
from .writes import keep_writes_in_scratch

# Each library's module, and our function that patches it.
_PATCHES = {
    "torch": "steps.watch_torch",
    **dict.fromkeys(("torch.serialization", "safetensors.torch"), "writes.announce_native_writes"),
    "transformers.configuration_utils": "depth.cut_configs",
    "transformers.modeling_utils": "loading.watch_loading",
    "transformers.training_args": "trainer.adjust_arguments",
    "transformers.trainer_callback": "trainer.watch_callbacks",
    "transformers.trainer": "trainer.forget_progress",
    "datasets.load": "sampling.sample_datasets",
    "datasets.arrow_dataset": "sampling.forgive_sizes",
    "huggingface_hub.file_download": "network.withhold_weights",
    "huggingface_hub.hf_api": "network.stop_pushes",
    "modelscope.hub.snapshot_download": "network.withhold_modelscope_weights",
    "modelscope.hub.api": "network.stop_pushes",
    **dict.fromkeys(("wandb", "swanlab", "trackio"), "network.stop_tracker"),
    "mlflow": "network.keep_mlflow_local",
    "vllm.entrypoints.llm": "loading.watch_vllm",
}


def start(orders_path: str) -> None:
    with open(orders_path, encoding="utf-8") as file:
        ride = Ride(Orders(**json.load(file)))
    ride.send("started")
    if sys.stderr is not None:
        faulthandler.enable()
    keep_writes_in_scratch(ride)
    sys.addaudithook(partial(_on_uncaught, ride))
    patch_after_import({module: partial(_patch, ride, function) for module, function in _PATCHES.items()})


def _patch(ride: Ride, function: str, module: ModuleType) -> None:
    ours, name = function.split(".")
    getattr(importlib.import_module(f".{ours}", __package__), name)(ride, module)


def _on_uncaught(ride: Ride, event: str, arguments: tuple[Any, ...]) -> None:
    """Report an uncaught exception. Libraries replace `sys.excepthook`, and can't remove an audit hook."""
    if event == "sys.excepthook" and isinstance(arguments[2], Exception):
        ride.fail(arguments[2])
