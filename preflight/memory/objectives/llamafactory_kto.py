"""KTO in LLaMA-Factory. Each model scores the batch, and then a batch of mismatched answers beside its logits."""

from __future__ import annotations

from preflight.memory.module_group import ModuleGroup
from preflight.memory.network.context import Context
from preflight.memory.objectives import llamafactory_pairs
from preflight.memory.objectives.llamafactory_pairs import forward, reference_model
from preflight.memory.objectives.log_probabilities import on_last_gpu, reference_of, without_gradients
from preflight.memory.trace.autograd import Tape, Tensor
from preflight.memory.trace.ledger import Block


def _loss(context: Context, tape: Tape, modules: ModuleGroup) -> Tensor:
    loss, _by_label = _both_batches(context, tape, modules)
    _both_batches(*reference_of(context, tape, reference_model(context.resolved)), modules)
    return loss


def _both_batches(context: Context, tape: Tape, modules: ModuleGroup) -> tuple[Tensor, Block]:
    """The log-probabilities, and the copies of the good rows' logits and of the bad rows'."""
    log_probabilities, logits = forward(context, tape, modules)
    _mismatched = forward(*without_gradients(context, tape), modules)
    return log_probabilities, tape.block(logits.size)


PASSES = llamafactory_pairs.PASSES._replace(loss=on_last_gpu(_loss))
