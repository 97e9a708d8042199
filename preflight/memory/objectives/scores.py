"""A model with a head of a few scores in place of the vocabulary: a classifier, or a reward model."""

from __future__ import annotations

from preflight.memory.module_group import ModuleGroup
from preflight.memory.network.context import Context
from preflight.memory.passes import Passes, body_of, leave_model
from preflight.memory.trace import ops
from preflight.memory.trace.autograd import Tape, Tensor


def scores_of(context: Context, tape: Tape, modules: ModuleGroup) -> Tensor:
    """The scores of each row. A decoder scores every token, and then picks the last."""
    hidden, head = body_of(context, tape, modules)
    if not head:
        return leave_model(context, hidden, widens=False)
    labels = head.parameter.weight.rows
    scores = ops.matmul(hidden, head.weight, hidden.numel // head.parameter.weight.cols * labels)
    return leave_model(context, ops.resize(scores, context.batch * labels))


PASSES = Passes(scores_of)
