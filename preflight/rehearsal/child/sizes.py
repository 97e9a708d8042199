"""Choosing the sizes to try. A failure is the job's only if no way of shrinking the job explains it."""

from __future__ import annotations

import torch

from .attempt import Attempt, Scene, build, run
from .blame import (
    Failure,
    holds_at_any_size,
    is_out_of_gpu_memory,
    is_out_of_room,
    is_same_error,
    is_same_place,
    reason_to_skip,
    summary,
)
from .events import StageError
from .loading import load_model
from .meter import Peaks, extrapolated
from .plan import Plan

_FEW_HEADS, _MORE_HEADS = 2, 4
_CPU_BATCH, _CPU_LENGTH = 2, 32
_SHORTEST = 64
_SMALL_WEIGHT_SCALE = 0.002  # random weights of the usual size can overflow where trained ones don't
_GPU_OPTIMIZERS = ("paged", "bnb", "8bit", "4bit", "32bit", "fused", "ademamix")
_LARGEST_ON_CPU = 1.5e9  # parameters


def rehearse_on_gpu(plan: Plan, scene: Scene) -> None:
    shallow, deep = scene.survey.depths
    attempt = Attempt(plan, shallow, saves=not plan.every_layer)
    by_depth: dict[int, Peaks] = {}
    failure = _try(attempt, scene, by_depth)
    if failure and failure["kind"] == "loss-not-finite":
        attempt = attempt._replace(weight_scale=_SMALL_WEIGHT_SCALE)
        failure = _try(attempt, scene, by_depth)
    if not failure and plan.measures and deep > shallow:
        failure = _try(attempt._replace(layers=deep, saves=False), scene, by_depth)
        if failure and is_out_of_room(failure):
            return scene.events.unproved(f"memory: a second depth didn't fit in RAM or on disk ({summary(failure)})")
    if plan.measures and deep in by_depth:
        peaks = extrapolated(by_depth, scene.survey.layers)
        scene.events.send("memory", depths=sorted(by_depth), **{f"{phase}_peak_mib": peaks[phase] for phase in peaks})
    if failure and is_out_of_gpu_memory(failure) and plan.measures and failure["stage"] != "save":
        scene.events.send("overflow", stage=failure["stage"])
    while failure and (is_out_of_gpu_memory(failure) or is_out_of_room(failure)) and attempt.heads is None:
        attempt = _smaller(attempt, failure)
        scene.events.unproved(f"the job's real size, and its memory: it was shrunk to fit ({failure['type']})")
        failure = _try(attempt, scene)
    is_the_jobs = True
    if failure and not holds_at_any_size(failure, "cuda") and not reason_to_skip(failure, "cuda"):
        at_full_depth = _try(Attempt(attempt.plan, scene.survey.layers, _MORE_HEADS, _SMALL_WEIGHT_SCALE), scene)
        is_the_jobs = at_full_depth is not None and is_same_place(failure, at_full_depth)
    return _fail_or_skip(failure, scene, is_the_jobs=is_the_jobs)


def rehearse_on_cpu(plan: Plan, scene: Scene, *, can_quantize: bool) -> None:
    (shallow, deep), layers = scene.survey.depths, scene.survey.layers
    attempt = Attempt(_for_cpu(plan, scene), shallow, _FEW_HEADS)
    if plan.quant != "none" and not can_quantize:
        if failure := _only_load(attempt, scene):
            return _fail_or_skip(failure, scene, is_the_jobs=True)
        scene.events.unproved(f"{plan.quant}: this bitsandbytes runs only on a GPU")
        attempt = attempt._replace(plan=attempt.plan._replace(quant="none"))
    first = _try(attempt, scene)
    if first is None or holds_at_any_size(first, "cpu"):
        return _fail_or_skip(first, scene, is_the_jobs=True)

    plain = attempt.plan._replace(quant="none", dtype="fp32", mixed_precision="no")
    if plain != attempt.plan:
        scene.events.unproved(f"the job's precision and quantization, left out after {summary(first)}")
    at_full_depth = _try(Attempt(plain, layers, _MORE_HEADS, _SMALL_WEIGHT_SCALE), scene)
    if at_full_depth is None or holds_at_any_size(at_full_depth, "cpu"):
        return _fail_or_skip(at_full_depth, scene, is_the_jobs=True)
    if is_same_error(first, at_full_depth):  # what a change of size leaves as it was isn't about the size
        return _fail_or_skip(first, scene, is_the_jobs=True)
    if scene.survey.params * deep / max(layers, 1) > _LARGEST_ON_CPU:
        return _fail_or_skip(at_full_depth, scene, is_the_jobs=False)
    at_real_width = _try(Attempt(plain, shallow), scene)
    deeper = at_real_width and _try(Attempt(plain, deep), scene)
    return _fail_or_skip(
        deeper, scene, is_the_jobs=bool(at_real_width and deeper and is_same_error(at_real_width, deeper))
    )


def _try(attempt: Attempt, scene: Scene, by_depth: dict[int, Peaks] | None = None) -> Failure | None:
    try:
        peaks = run(attempt, scene)
    except StageError as error:
        return error.failure
    if by_depth is not None:
        by_depth[attempt.layers] = peaks
    plan = attempt.plan
    scene.events.send(
        "size",
        layers=attempt.layers,
        real_width=attempt.heads is None,
        batch_size=plan.batch_size,
        seq_len=plan.seq_len,
    )
    return None


def _only_load(attempt: Attempt, scene: Scene) -> Failure | None:
    """Only build and load the model, and return the failure if nothing was quantized.

    Loading shows which layers get replaced, even where none of them could run.
    """
    try:
        build(attempt, scene)
        with scene.events.stage("load"):
            load_model(attempt.plan, attempt.folder, "cpu")
    except StageError as error:
        return error.failure if error.failure["kind"] == "nothing-quantized" else None
    return None


def _fail_or_skip(failure: Failure | None, scene: Scene, *, is_the_jobs: bool) -> None:
    if failure is None:
        return
    reason = reason_to_skip(failure, scene.device)
    is_in_own_code = "/" not in (failure["frame"] or {"path": "/"})["path"]
    if is_in_own_code and scene.tokenizer is None and failure["type"] == "ValueError" and failure["stage"] == "train":
        reason = "the model's code may need its own tokenizer's batches"
    if failure["stage"] == "build" or not is_the_jobs:
        reason = reason or "shrinking the model may have caused this"
    if reason:
        scene.events.skip(failure["stage"], f"{reason} ({summary(failure)})")
    else:
        scene.events.fail(dict(failure))


def _smaller(attempt: Attempt, failure: Failure) -> Attempt:
    plan = attempt.plan
    if failure["stage"] == "train" and is_out_of_gpu_memory(failure):
        if max(plan.batch_size, plan.eval_batch_size or 0) > 1:
            return attempt._replace(plan=plan._replace(batch_size=1, eval_batch_size=plan.eval_batch_size and 1))
        if plan.seq_len > _SHORTEST:
            return attempt._replace(plan=plan._replace(seq_len=max(plan.seq_len // 4, _SHORTEST)))
    return attempt._replace(heads=_FEW_HEADS)


def _for_cpu(plan: Plan, scene: Scene) -> Plan:
    changes: dict[str, object] = {}
    if "fp16" in (plan.dtype, plan.mixed_precision) or (plan.quant == "4bit" and plan.compute_dtype == "fp16"):
        changes.update(dtype="fp32", compute_dtype="fp32", mixed_precision="no")
        scene.events.unproved("fp16: fp32 stood in")
    if any(word in plan.optim for word in _GPU_OPTIMIZERS):
        changes["optim"] = "adamw_torch"
        scene.events.unproved(f"{plan.optim}: adamw_torch stood in")
    if plan.attn not in (None, "eager", "sdpa"):
        changes["attn"] = None
        scene.events.unproved(f"{plan.attn}: the default attention stood in")
    if plan.loss == "liger":
        changes["loss"] = "full"
        scene.events.unproved("Liger's kernels")
    torch.set_num_threads(min(torch.get_num_threads(), 4))  # more only wait for one another at this size
    return plan._replace(
        batch_size=min(plan.batch_size, _CPU_BATCH),
        seq_len=min(plan.seq_len, _CPU_LENGTH),
        eval_batch_size=plan.eval_batch_size and 1,
        **changes,  # type: ignore[arg-type]
    )
