"""KTO in TRL's KTOTrainer. Each model also scores a batch of mismatched answers, to estimate the KL divergence."""

from __future__ import annotations

from preflight.memory.module_group import ModuleGroup
from preflight.memory.network.context import Context
from preflight.memory.objectives.log_probabilities import on_last_gpu, reference_of, without_gradients
from preflight.memory.objectives.trl_logits import fused_pass, is_fused, log_entropy, scored_pass
from preflight.memory.passes import Passes
from preflight.memory.trace.autograd import Tape, Tensor
from preflight.memory.trace.ledger import Block

# The releases of kto_trainer.py that changed its tensors.
_WRITTEN_ANEW, _DROPS_COPIES, _LOGS_ENTROPY, _MASKS_LOGITS = (1, 6), (1, 7), (1, 8), (1, 9)


def _loss(context: Context, tape: Tape, modules: ModuleGroup) -> Tensor:
    release = context.resolved.behaviour.trl
    if is_fused(context):
        loss = fused_pass(context, tape, modules)
        fused_pass(*reference_of(context, tape), modules)
        return loss
    if release < _WRITTEN_ANEW:
        loss, _by_label = _forward(context, tape, modules)
        _forward(*reference_of(context, tape), modules)
        return loss

    copies = release < _DROPS_COPIES
    scored_pass(*without_gradients(context, tape), modules, copies=copies)
    policy = scored_pass(context, tape, modules, copies=copies)
    _early_by_label = _split_by_label(policy.logits) if release < _MASKS_LOGITS else None
    # The reference's pass for the divergence comes first, and needs no more than this one.
    _reference = scored_pass(*reference_of(context, tape), modules, copies=copies)
    if release >= _LOGS_ENTROPY:
        log_entropy(context, policy)
    if release >= _MASKS_LOGITS:
        _by_label = _split_by_label(policy.shifted)
        tape.block(policy.shifted.size)  # the answers' tokens of one label, which all rows of a batch may have
    return policy.log_probabilities


def _forward(context: Context, tape: Tape, modules: ModuleGroup) -> tuple[Tensor, Block]:
    scored_pass(*without_gradients(context, tape), modules, copies=False)
    scored = scored_pass(context, tape, modules, copies=False)
    return scored.log_probabilities, _split_by_label(scored.logits)


def _split_by_label(logits: Tensor) -> Block:
    """The copies of the good rows' logits and of the bad rows', for the metrics."""
    return logits.tape.block(logits.size)


PASSES = Passes(on_last_gpu(_loss))
