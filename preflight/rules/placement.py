"""Whether `device_map="auto"` finds room on the GPUs for the whole model."""

from __future__ import annotations

from typing import Iterator

from preflight.base.findings import Finding, Skip
from preflight.rules.facts import Facts
from preflight.rules.memory import memory_fix
from preflight.rules.problem import Problem
from preflight.rules.registry import rule

SOURCES = ("https://github.com/huggingface/transformers/blob/main/src/transformers/quantizers/quantizer_bnb_4bit.py",)


LOAD_SPILLS_TO_CPU = Problem(
    "load-spills-to-cpu",
    cause="The weights don't fit in the free GPU memory, so device_map put some of them on the CPU.",
    fix="Free the GPU, load in 4-bit, or take a smaller model.",
    log_advice="`preflight check --model NAME` says what it needs.",
    sources=SOURCES,
)


@rule(
    LOAD_SPILLS_TO_CPU,
    title="The device map keeps the model on the GPUs",
    applies=lambda facts: facts.job.device_map and facts.estimate is not None and bool(facts.setup.gpus),
    tags=("sizes",),
)
def device_map_fits(facts: Facts) -> Iterator[Finding | Skip]:
    """This is an error for training and for a bitsandbytes model, which refuses to load.

    Any other model loads and generates slowly, which is a note. `device_map="auto"` leaves room unused, so this can
    happen to a model that is a little smaller than the free memory.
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
            yield LOAD_SPILLS_TO_CPU.finding("info", f"{cause}: generating will be slow.", memory_fix(facts, estimate))
        else:
            effect = "offloaded layers can't be trained" if job.trains and job.quant == "none" else "loading would fail"
            yield LOAD_SPILLS_TO_CPU.finding("error", f"{cause}: {effect}.", memory_fix(facts, estimate))
    elif any(gpu.available_mib is None for gpu in estimate.per_gpu):
        yield LOAD_SPILLS_TO_CPU.skip("a GPU's free memory is unknown")
