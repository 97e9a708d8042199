"""DPO and KTO in ms-swift, whose trainers shift the labels and keep only a mean or a sum of each token's logits."""

from __future__ import annotations

from preflight.memory.module_group import ModuleGroup
from preflight.memory.network.context import Context
from preflight.memory.objectives.log_probabilities import model_logits, on_last_gpu, reference_of, selective_log_softmax
from preflight.memory.passes import Passes
from preflight.memory.trace.autograd import Tape, Tensor


def _loss(context: Context, tape: Tape, modules: ModuleGroup) -> Tensor:
    """KTO's passes for the KL divergence are left out: each needs no more than the pass that follows it."""
    loss = _log_probabilities(context, tape, modules)
    _log_probabilities(*reference_of(context, tape), modules)
    return loss


def _log_probabilities(context: Context, tape: Tape, modules: ModuleGroup) -> Tensor:
    return selective_log_softmax(context, model_logits(context, tape, modules))


PASSES = Passes(on_last_gpu(_loss))
