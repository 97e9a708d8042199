"""Whose fault a failure is: the job's, or that of the rehearsal's shrinking and stand-ins."""

from __future__ import annotations

import re
from typing import Any, Mapping

Failure = Mapping[str, Any]

# No size or device makes a name go missing.
_ABOUT_NAMES = ("ImportError", "ModuleNotFoundError", "AttributeError", "NameError", "TypeError")
_ABOUT_DEVICES = r"(?i)cuda|\bgpus?\b|cpu|triton|ipex|not implemented for"
_ABOUT_THE_HUB = r"(?i)offline mode|outgoing traffic|couldn't connect|HF_HUB_OFFLINE"
_CUDA_ERROR = r"CUDA error|CUBLAS_STATUS|CUDNN_STATUS|device-side assert"


def is_out_of_gpu_memory(failure: Failure) -> bool:
    texts = ("CUDA out of memory", "CUDA error: out of memory", "CUBLAS_STATUS_ALLOC_FAILED", "dispatched on the CPU")
    return any(text in failure["message"] for text in texts)


def is_out_of_room(failure: Failure) -> bool:
    texts = ("No space left on device", "can't allocate memory", "Cannot allocate memory", "Disk quota exceeded")
    return failure["type"] == "MemoryError" or any(text in failure["message"] for text in texts)


def is_cuda_error(failure: Failure) -> bool:
    """Return whether the failure is a CUDA error, after which nothing more runs in this process."""
    return bool(re.search(_CUDA_ERROR, failure["message"])) and not is_out_of_gpu_memory(failure)


def reason_to_skip(failure: Failure, device: str) -> str:
    """Return why this failure says nothing about the job, whatever other sizes would show, or "" if it may."""
    if is_out_of_room(failure) or is_out_of_gpu_memory(failure):
        return "there was too little room to rehearse"
    if re.search(_ABOUT_THE_HUB, failure["traceback"]):
        return "it needs files from the hub that the rehearsal doesn't download"
    if device == "cpu" and re.search(_ABOUT_DEVICES, failure["message"]) and failure["type"] != "ImportError":
        return "it needs a GPU"
    is_raised_by_us = failure["type"] and failure["frame"] is None and not is_cuda_error(failure)
    if is_raised_by_us and "unexpected keyword" not in failure["message"]:
        return "the rehearsal's own code doesn't suit this model or these libraries"
    return ""


def holds_at_any_size(failure: Failure, device: str) -> bool:
    if reason_to_skip(failure, device) or failure["stage"] == "build":
        return False
    is_structural = failure["kind"] in ("nothing-quantized", "nothing-trainable", "missing-gradients", "adapters-lost")
    return is_structural or failure["type"] in _ABOUT_NAMES or is_cuda_error(failure)


def is_same_place(one: Failure, other: Failure) -> bool:
    return all(one[key] == other[key] for key in ("stage", "kind", "type", "frame"))


def is_same_error(one: Failure, other: Failure) -> bool:
    return is_same_place(one, other) and bool(one["message"] == other["message"])


def summary(failure: Failure) -> str:
    return ": ".join(filter(None, (failure["type"], failure["message"][:200])))
