"""DPO in TRL's DPOTrainer, which axolotl and Unsloth use too."""

from __future__ import annotations

from preflight.memory.module_group import ModuleGroup
from preflight.memory.network.context import Context
from preflight.memory.objectives.log_probabilities import (
    loss_on_chosen,
    model_logits,
    on_last_gpu,
    reference_of,
    selective_log_softmax,
)
from preflight.memory.objectives.trl_logits import fused_pass, is_fused, log_entropy, scored_pass
from preflight.memory.passes import Passes
from preflight.memory.trace import ops
from preflight.memory.trace.autograd import Tape, Tensor
from preflight.trainers.preferences import options_of


def _loss(context: Context, tape: Tape, modules: ModuleGroup) -> Tensor:
    behaviour, options = context.resolved.behaviour, options_of(context.resolved.job)
    if is_fused(context) or not behaviour.trl_logs_entropy:
        one_pass = fused_pass if is_fused(context) else _concatenated_forward
        loss = one_pass(context, tape, modules)
        one_pass(*reference_of(context, tape), modules)
        return loss

    policy = scored_pass(context, tape, modules, copies=behaviour.trl_copies_logits)
    _reference = scored_pass(*reference_of(context, tape), modules, copies=behaviour.trl_copies_logits)
    loss = policy.log_probabilities
    if options.learns_chosen:
        loss = ops.add(loss, loss_on_chosen(context, policy.logits))
    if options.weighs_pairs:  # the doubled logits, and what `logsumexp` makes of them
        _doubled = [tape.block(policy.shifted.size) for _ in range(2)]
        del _doubled
    log_entropy(context, policy)
    tape.block(policy.shifted.size // 2)  # the chosen answers' logits, for their mean
    return loss


def _concatenated_forward(context: Context, tape: Tape, modules: ModuleGroup) -> Tensor:
    """One pass before TRL 0.29. It shifts the labels, and returns no logits."""
    logits = model_logits(context, tape, modules)
    loss = selective_log_softmax(context, logits)
    if options_of(context.resolved.job).learns_chosen:
        loss = ops.add(loss, loss_on_chosen(context, logits))
    tape.block(logits.size // 2)  # the chosen answers', for their mean
    return loss


PASSES = Passes(on_last_gpu(_loss))
