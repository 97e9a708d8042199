"""ORPO, CPO and SimPO in TRL's ORPOTrainer and CPOTrainer, which ms-swift and axolotl use too."""

from __future__ import annotations

from preflight.memory.module_group import ModuleGroup
from preflight.memory.network.context import Context
from preflight.memory.objectives.log_probabilities import (
    loss_on_chosen,
    model_logits,
    on_last_gpu,
    selective_log_softmax,
    shifted,
)
from preflight.memory.passes import Passes
from preflight.memory.trace import ops
from preflight.memory.trace.autograd import Tape, Tensor
from preflight.trainers.preferences import options_of


def _loss(context: Context, tape: Tape, modules: ModuleGroup) -> Tensor:
    logits = model_logits(context, tape, modules)
    on_chosen = loss_on_chosen(context, logits) if options_of(context.resolved.job).learns_chosen else None
    on_both = selective_log_softmax(context, shifted(context, logits))
    return ops.add(on_chosen, on_both) if on_chosen else on_both


PASSES = Passes(on_last_gpu(_loss))
