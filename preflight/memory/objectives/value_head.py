"""LLaMA-Factory's reward model: TRL's value head on top of a whole language model."""

from __future__ import annotations

from preflight.memory.module_group import ModuleGroup
from preflight.memory.network.context import Context
from preflight.memory.network.head import language_model_loss
from preflight.memory.objectives.log_probabilities import on_last_gpu
from preflight.memory.passes import Passes, body_of, leave_model
from preflight.memory.trace import ops
from preflight.memory.trace.autograd import Tape, Tensor


def _loss(context: Context, tape: Tape, modules: ModuleGroup) -> Tensor:
    """The batch has labels, so the language model works out its logits and its loss, though neither is used."""
    context.drops = context.training
    hidden, head = body_of(context, tape, modules)
    # It asks for every layer's output. Checkpoints keep those anyway.
    is_kept = context.training and context.resolved.checkpointing
    _outputs = None if is_kept else tape.block(len(modules.layers) * hidden.size)
    _loss, logits = language_model_loss(context, hidden, head) if head else (None, None)
    tape.part = "activations"
    summary = context.leaf(tape, context.shape.hidden, "fp32", trainable=False)
    values = ops.matmul(ops.cast(ops.dropout(hidden, context.drops), "fp32"), summary, context.tokens)
    _widened = logits and logits.dtype != "fp32" and tape.block(4 * logits.numel, "logits")
    return leave_model(context, values)


PASSES = Passes(on_last_gpu(_loss))
