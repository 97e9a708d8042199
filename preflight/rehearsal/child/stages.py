"""The stages after the imports, in order."""

from __future__ import annotations

from typing import Any

import torch

from .attempt import Scene
from .blame import is_out_of_gpu_memory, reason_to_skip, summary
from .checkpoint import Survey, survey
from .events import CannotRehearseError, Events, StageError
from .kernels import run_bitsandbytes_kernel, run_cuda_kernel
from .plan import MODEL_STAGES, Plan
from .sizes import rehearse_on_cpu, rehearse_on_gpu
from .tokens import load_tokenizer, pad_a_batch

_SAME_SIZE = 0.01


def rehearse(plan: Plan, events: Events) -> None:
    try:
        device = _cuda_stage(plan, events)
        events.send("device", device=device)
        can_quantize = _bitsandbytes_stage(plan, device, events)
    except StageError as error:
        if is_out_of_gpu_memory(error.failure):
            return events.skip(error.failure["stage"], f"the GPU is too full to start on ({summary(error.failure)})")
        return events.fail(error.failure)
    if plan.files is None:
        for stage in ("tokenizer", *MODEL_STAGES):
            events.skip(stage, plan.no_files_reason)
        return None

    tokenizer = _tokenizer_stage(plan, plan.files, events)
    found = _survey_stage(plan, plan.files, events)
    if found is None:
        return None
    events.send("model", layers=found.layers)
    if plan.described_params and abs(found.params / plan.described_params - 1) > _SAME_SIZE:
        plan = plan._replace(measures=False)
        events.unproved("memory: the config made from the catalogue isn't quite this model's")
    if not plan.trains:
        for stage in ("adapters", "save"):
            events.skip(stage, "the job doesn't train")
    scene = Scene(events, device, found, tokenizer)
    return rehearse_on_gpu(plan, scene) if device == "cuda" else rehearse_on_cpu(plan, scene, can_quantize=can_quantize)


def _cuda_stage(plan: Plan, events: Events) -> str:
    with events.stage("cuda"):
        if not (plan.expects_gpu or torch.cuda.is_available()):
            raise CannotRehearseError("there is no GPU")
        run_cuda_kernel()
        return "cuda"
    return "cpu"


def _bitsandbytes_stage(plan: Plan, device: str, events: Events) -> bool:
    try:
        with events.stage("bitsandbytes"):
            if "bitsandbytes" not in plan.libraries:
                raise CannotRehearseError("the job doesn't use it")
            run_bitsandbytes_kernel(plan, device)
    except StageError as error:
        if device == "cuda":
            raise
        events.skip("bitsandbytes", f"its kernel doesn't run on a CPU ({summary(error.failure)})")
        return False
    return True


def _tokenizer_stage(plan: Plan, files: str, events: Events) -> Any:
    """Load and try the tokenizer. Return None if that fails: the model's stages go on without it."""
    tokenizer = None
    try:
        with events.stage("tokenizer"):
            tokenizer = load_tokenizer(plan, files)
            pad_a_batch(plan, tokenizer)
    except StageError as error:
        if reason := reason_to_skip(error.failure, "cuda"):
            events.skip("tokenizer", f"{reason} ({summary(error.failure)})")
        else:
            events.fail(error.failure)
        return None
    return tokenizer


def _survey_stage(plan: Plan, files: str, events: Events) -> Survey | None:
    try:
        with events.stage("build"):
            return survey(plan, files)
    except StageError as error:
        failure = error.failure
        reason = reason_to_skip(failure, "cuda" if torch.cuda.is_available() else "cpu")
        if "trust_remote_code" in failure["message"] and not plan.trust_remote_code:
            events.skip("build", "the model's own code runs only with --trust-remote-code")
            return None
        if plan.described_params:
            reason = "the config made from the catalogue's figures was refused"
        elif "meta" in failure["message"].lower().split():
            reason = "the model can't be built without weights"
        if reason:
            events.skip("build", f"{reason} ({summary(failure)})")
        else:
            events.fail(failure)
    return None
