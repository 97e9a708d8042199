"""What TRL's DPOTrainer and KTOTrainer share, from the release in which each was written anew."""

from __future__ import annotations

from typing import NamedTuple

from preflight.memory.module_group import ModuleGroup
from preflight.memory.network.context import Context
from preflight.memory.network.fused_losses import liger_loss, trl_loss
from preflight.memory.objectives.log_probabilities import contiguous, model_logits, selective_log_softmax, shifted
from preflight.memory.passes import body_of, leave_model
from preflight.memory.trace.autograd import Tape, Tensor
from preflight.trainers.preferences import options_of

_ENTROPY_CHUNK = 128


class Scored(NamedTuple):
    """The result of one pass. The trainer's variables keep all of it until the loss is returned."""

    log_probabilities: Tensor
    logits: Tensor
    shifted: Tensor


def is_fused(context: Context) -> bool:
    """Whether the head and the loss are one kernel, so that there are no logits."""
    job = context.resolved.job
    may_tile = job.loss != "full" or "trl" in job.trainer_spec.needs
    return options_of(job).fuses_loss or (may_tile and context.resolved.behaviour.trl_tiles_the_head)


def fused_pass(context: Context, tape: Tape, modules: ModuleGroup) -> Tensor:
    hidden, head = body_of(context, tape, modules)
    kernel = liger_loss if options_of(context.resolved.job).fuses_loss else trl_loss
    return leave_model(context, kernel(context, hidden, head) if head else hidden, widens=False)


def scored_pass(context: Context, tape: Tape, modules: ModuleGroup, *, copies: bool) -> Scored:
    logits = model_logits(context, tape, modules)
    sliced = contiguous(shifted(context, logits), context.batch) if copies else shifted(context, logits)
    return Scored(selective_log_softmax(context, sliced), logits, sliced)


def log_entropy(context: Context, scored: Scored) -> None:
    """Trace `entropy_from_logits`. It flattens the slice, and makes three tensors for each chunk, unless fused."""
    if context.resolved.behaviour.trl_fuses_log_softmax or context.resolved.techniques.own_log_softmax:
        return
    tape, is_whole = scored.logits.tape, scored.shifted.block is not scored.logits.block or context.batch == 1
    _flattened = None if is_whole else tape.block(scored.shifted.size)
    numel = min(_ENTROPY_CHUNK * context.shape.vocab, scored.shifted.numel)
    _chunks = [tape.empty(numel, scored.logits.dtype) for _ in range(3)]
