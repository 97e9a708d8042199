"""A reward model in TRL's RewardTrainer, which axolotl uses too."""

from __future__ import annotations

from preflight.memory.module_group import ModuleGroup
from preflight.memory.network.context import Context
from preflight.memory.objectives.scores import scores_of
from preflight.memory.passes import Passes
from preflight.memory.trace import ops
from preflight.memory.trace.autograd import Tape, Tensor

_JOINS_THE_ANSWERS = (0, 24)  # before it, reward_trainer.py called the model once for each answer


def _loss(context: Context, tape: Tape, modules: ModuleGroup) -> Tensor:
    if context.resolved.behaviour.trl >= _JOINS_THE_ANSWERS:
        return scores_of(context, tape, modules)
    resolved, pairs = context.resolved, context.batch // 2
    chosen = Context(resolved, pairs, training=context.training)
    rejected = Context(resolved, pairs, training=context.training, stores_gradients=context.stores_gradients)
    return ops.add(scores_of(chosen, tape, modules), scores_of(rejected, tape, modules))


PASSES = Passes(_loss)
