"""Whether `device_map="auto"` finds room on the GPUs for the whole model."""

from __future__ import annotations

from typing import Iterator

from preflight.base.findings import Finding, Skip
from preflight.rules.facts import Facts
from preflight.rules.memory import memory_fix
from preflight.rules.registry import rule

SOURCES = ("https://github.com/huggingface/transformers/blob/main/src/transformers/quantizers/quantizer_bnb_4bit.py",)


@rule(
    "load-spills-to-cpu",
    title="The device map keeps the model on the GPUs",
    applies=lambda facts: facts.job.device_map and facts.estimate is not None and bool(facts.setup.gpus),
)
def device_map_fits(facts: Facts) -> Iterator[Finding | Skip]:
    """`device_map="auto"` would leave part of the model on the CPU.

    bitsandbytes then refuses to load ("Some modules are dispatched on the CPU or the disk"). Any other model loads,
    and can generate slowly, but can't be trained. The planner leaves room unused, so this can happen to a model that
    is a little smaller than the free memory.
    """
    estimate, job = facts.estimate, facts.job
    if estimate is None:
        return
    if estimate.spilled_mib:
        cause = (
            f'device_map="auto" finds no room in GPU memory for {estimate.spilled_mib / 1024:.1f} GiB of the weights, '
            "and leaves them on the CPU"
        )
        if estimate.load_fit != "no":
            yield Finding(
                "load-spills-to-cpu", "info", f"{cause}: generating will be slow.", memory_fix(facts, estimate), SOURCES
            )
        else:
            effect = "offloaded layers can't be trained" if job.trains and job.quant == "none" else "loading would fail"
            yield Finding("load-spills-to-cpu", "error", f"{cause}: {effect}.", memory_fix(facts, estimate), SOURCES)
    elif any(gpu.available_mib is None for gpu in estimate.per_gpu):
        yield Skip("load-spills-to-cpu", "a GPU's free memory is unknown")
