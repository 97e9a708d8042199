"""Whether the host's RAM holds what the job keeps there."""

from __future__ import annotations

from typing import Iterator

from preflight.base.findings import Finding, Severity, Skip
from preflight.job.record import Job
from preflight.memory.record import HostNeed
from preflight.rules.facts import Facts
from preflight.rules.problem import ASSUMED_SETTINGS, Problem
from preflight.rules.registry import rule

SOURCES = {
    "loading": ("https://github.com/lm-sys/FastChat/issues/114",),
    "offload": ("https://github.com/hiyouga/LlamaFactory/issues/6755",),
    "paging": ("https://github.com/bitsandbytes-foundation/bitsandbytes/blob/main/bitsandbytes/optim/optimizer.py",),
}
_SIZES_THE_OFFLOAD = ("method", "offload")


HOST_MEMORY = Problem(
    "host-memory",
    cause=(
        "The host ran out of RAM, or the job passed its RAM limit. That is the usual reason for a kill with no Python"
        " error."
    ),
    fix="Ask for more RAM, load with torch_dtype and low_cpu_mem_usage=True, or offload less.",
    log_advice="dmesg shows whether the kernel killed the job.",
)


@rule(
    HOST_MEMORY,
    title="The job fits in host RAM",
    applies=lambda facts: (
        bool(facts.estimate and facts.estimate.host and facts.machine.ram_mib is not None)
        or facts.job.offload != "none"
    ),
    tags=("sizes",),
    stops="training",
)
def host_memory(facts: Facts) -> Iterator[Finding | Skip]:
    """This is an error where offloaded tensors alone exceed the RAM, since every step uses them.

    It is a warning where only the rounding of pinned buffers does, and for loading, which may succeed with swap or with
    ranks that take turns.
    """
    need, ram_mib = facts.estimate.host if facts.estimate else None, facts.machine.ram_mib
    if ram_mib is None or facts.estimate is None:
        yield HOST_MEMORY.skip("the host's RAM is unknown" if ram_mib is None else "there is no memory estimate")
    elif need and need.most_mib > ram_mib:
        is_too_large = need.cause == "offload" and need.least_mib > ram_mib
        is_a_guess = facts.job.unmodelled or any(map(facts.job.is_assumed, _SIZES_THE_OFFLOAD))
        severity: Severity = "error" if is_too_large and not is_a_guess else "warning"
        outcome = "would" if severity == "error" else "may"
        message = f"{_use(need, facts.job)}, and the host has {_gib(ram_mib)}: the job {outcome} be killed."
        yield HOST_MEMORY.finding(
            severity,
            message,
            _fix(need, ram_mib, facts.job),
            sources=SOURCES[need.cause],
            fails_if=ASSUMED_SETTINGS if is_too_large else "",
        )


def _use(need: HostNeed, job: Job) -> str:
    size = f"{_gib(need.least_mib)} of host RAM"
    if need.cause == "offload":
        pinned = f", up to {_gib(need.most_mib)} with pinned buffers" if need.most_mib > need.least_mib else ""
        return f"Offloading takes {size}{pinned}"
    if need.cause == "paging":
        return f"The paged optimizer would move its state off the GPU, into {size}"
    each = "each rank builds a whole copy of the model" if job.gpus > 1 else "the whole model is built"
    return f"Loading takes {size}, as {each} there first"


def _fix(need: HostNeed, ram_mib: int, job: Job) -> str:
    if need.cause == "paging":
        return "Train fewer parameters (`--method lora`), or use a host with more RAM."
    if need.cause == "offload":
        if need.least_mib <= ram_mib and job.strategy != "fsdp":
            return 'Set "pin_memory": false in the offload sections of the DeepSpeed config.'
        return "Offload less and use more GPUs, train fewer parameters, or use a host with more RAM."
    if job.strategy == "fsdp":
        return 'Load on one rank only: set "cpu_ram_efficient_loading": true in fsdp_config.'
    return 'Load straight to the GPU: pass device_map={"": local_rank} to from_pretrained (0 on one GPU).'


def _gib(mib: int) -> str:
    return f"{mib / 1024:.1f} GiB"
