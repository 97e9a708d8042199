"""DPO, ORPO and SimPO in LLaMA-Factory, which takes a log-softmax of the whole batch in fp32."""

from __future__ import annotations

from typing import Mapping, cast

from preflight.job.record import Dtype
from preflight.memory.loading import load_and_prepare
from preflight.memory.module_group import ModuleGroup, whole_model
from preflight.memory.network.context import Context
from preflight.memory.objectives.log_probabilities import (
    model_logits,
    on_last_gpu,
    plain_log_softmax,
    reference_of,
    shifted,
)
from preflight.memory.passes import Passes
from preflight.memory.resolved_job import ResolvedJob
from preflight.memory.trace import ops
from preflight.memory.trace.autograd import Tape, Tensor
from preflight.memory.trace.ledger import Part


def forward(context: Context, tape: Tape, modules: ModuleGroup) -> tuple[Tensor, Tensor]:
    """The log-probabilities and the logits of one pass."""
    logits = ops.cast(model_logits(context, tape, modules), "fp32")
    return plain_log_softmax(context, shifted(context, logits)), logits


def reference_model(resolved: ResolvedJob) -> ResolvedJob:
    """The reference. Only trained weights are cast to fp32, so that of full tuning stays as it was saved."""
    job = resolved.job
    if job.method != "full":
        return resolved
    dtype = cast(Dtype, resolved.saved_dtype) if job.dtype == "fp32" else job.dtype
    return resolved._replace(job=job._replace(method="lora", dtype=dtype, lora_targets=(), modules_to_save=()))


def _loss(context: Context, tape: Tape, modules: ModuleGroup) -> Tensor:
    loss, _logits = forward(context, tape, modules)
    if context.resolved.job.task.has_reference:
        forward(*reference_of(context, tape, reference_model(context.resolved)), modules)
    return loss


def _loads_reference(resolved: ResolvedJob) -> bool:
    return resolved.job.task.has_reference and resolved.job.method == "full"


def _shards_reference(resolved: ResolvedJob) -> bool:
    return _loads_reference(resolved) and resolved.job.strategy in ("zero3", "fsdp")


def _whole_reference(resolved: ResolvedJob) -> Mapping[Part, int]:
    if not _loads_reference(resolved) or _shards_reference(resolved):
        return {}
    return {"weights": load_and_prepare(reference_model(resolved), whole_model(resolved.shape), None).weights}


PASSES = Passes(on_last_gpu(_loss), copies_model=_shards_reference, kept=_whole_reference)
