"""How Unsloth loads and trains: loader.py, llama.py and vision.py in models/, and unsloth_zoo."""

from __future__ import annotations

from preflight.job.techniques import EXPANDABLE_SEGMENTS, Techniques
from preflight.trainers.start import Start


def techniques(start: Start) -> Techniques:
    return Techniques(allocator=_allocator(start))


def _allocator(start: Start) -> str:
    """Return what importing unsloth_zoo sets. It leaves a variable that the user has set."""
    machine, is_unified = start.machine, start.at_least("torch", 2, 10)
    is_set = ("PYTORCH_ALLOC_CONF" if is_unified else "PYTORCH_CUDA_ALLOC_CONF") in machine.env
    is_standby = machine.env.get("UNSLOTH_VLLM_STANDBY", "0") != "0" or start.is_on("unsloth_vllm_standby")
    if is_set or is_standby or machine.os not in (None, "linux") or not start.at_least("torch", 2, 2):
        return ""
    return EXPANDABLE_SEGMENTS + ("" if is_unified else ",roundup_power2_divisions:[32:256,64:128,256:64,>:32]")
