"""What the trainers for preferences share: a model's logits, and the ways from them to log-probabilities."""

from __future__ import annotations

from typing import Callable

from preflight.memory.module_group import ModuleGroup
from preflight.memory.network.context import Context
from preflight.memory.network.head import logits_of
from preflight.memory.passes import body_of, leave_model
from preflight.memory.resolved_job import ResolvedJob
from preflight.memory.trace import ops
from preflight.memory.trace.autograd import Tape, Tensor, apply
from preflight.memory.trace.ledger import Block

Loss = Callable[[Context, Tape, ModuleGroup], Tensor]


def on_last_gpu(loss: Loss) -> Loss:
    """The loss for the GPU that holds the head. Any other GPU only passes its last hidden state on."""

    def chosen(context: Context, tape: Tape, modules: ModuleGroup) -> Tensor:
        if modules.head:
            return loss(context, tape, modules)
        hidden = leave_model(context, body_of(context, tape, modules).hidden, widens=False)
        if context.resolved.job.task.has_reference:
            body_of(*reference_of(context, tape), modules)
        return hidden

    return chosen


def without_gradients(context: Context, tape: Tape) -> tuple[Context, Tape]:
    """The context and the tape for another pass of the same model and batch size, under `no_grad`."""
    return Context(context.resolved, context.batch, training=False), Tape(tape.ledger, tape.autocast, records=False)


def reference_of(context: Context, tape: Tape, model: ResolvedJob | None = None) -> tuple[Context, Tape]:
    """The context and the tape for a pass of the reference: `model`, or the job's own without its adapters."""
    resolved = model or context.resolved
    resolved = resolved._replace(job=resolved.job._replace(lora_targets=()))
    return without_gradients(Context(resolved, context.batch, training=False), tape)


def model_logits(context: Context, tape: Tape, modules: ModuleGroup) -> Tensor:
    """The logits of one call of the model, as accelerate returns them."""
    hidden, head = body_of(context, tape, modules)
    logits = logits_of(context, hidden, head) if head else hidden
    del hidden
    return leave_model(context, logits)


def shifted(context: Context, logits: Tensor) -> Tensor:
    """The slice without each row's last token."""
    return ops.view(logits, logits.numel - context.batch * context.shape.vocab)


def contiguous(sliced: Tensor, rows: int) -> Tensor:
    """A shifted slice in one piece, as a single row is already."""
    return ops.copy(sliced) if rows > 1 else sliced


def plain_log_softmax(context: Context, sliced: Tensor) -> Tensor:
    """`log_softmax` over the whole batch, then `gather`."""
    log_probabilities = ops.squash(contiguous(sliced, context.batch))
    return apply([log_probabilities], 1, sliced.dtype, saves=[log_probabilities])


def selective_log_softmax(context: Context, logits: Tensor) -> Tensor:
    """TRL's function of that name, which works on one row at a time. Before it, TRL took the plain way."""
    behaviour = context.resolved.behaviour
    if context.resolved.techniques.own_log_softmax:  # it flattens the rows, which copies a slice
        is_slice = logits.block is not None and logits.block.requested != logits.size
        flat = contiguous(logits, context.batch) if is_slice else logits
        return apply([flat], 1, logits.dtype, saves=[flat])
    if not behaviour.trl_selects_log_softmax:
        return plain_log_softmax(context, logits)
    if behaviour.trl_fuses_log_softmax:
        return apply([logits], 1, "fp32", saves=[logits])
    if logits.dtype != "fp32":
        return _log_softmax_by_row(context, logits)
    gathered = apply([logits], 1, "fp32", saves=[logits])
    return ops.add(gathered, _log_sums(context, logits))


def _log_sums(context: Context, logits: Tensor) -> Tensor:
    """`logsumexp` of each row. Its backward makes a difference, its exponential and their product, then stacks."""
    ledger, size, rows = logits.tape.ledger, logits.size, context.batch
    logits.tape.block(size // rows)

    def rule(_grads: list[Block]) -> list[Block]:
        of_rows = [Block(ledger, size // rows, "logits") for _ in range(rows + 2)]
        del of_rows[-3:-1]
        return [Block(ledger, size, "logits")]

    sums = apply([logits], 1, "fp32", saves=[logits])
    if sums.node:
        sums.node.rule = rule
    return sums


def _log_softmax_by_row(context: Context, logits: Tensor) -> Tensor:
    """The way for 16-bit logits. Each row's gradient takes the place of its saved log-probabilities."""
    tape, size, rows = logits.tape, logits.size, context.batch
    saved = [tape.block(size // rows) for _ in range(rows if logits.node else min(rows, 2))]

    def rule(_grads: list[Block]) -> list[Block]:
        _of_rows, saved[:] = saved[:], []
        _scattered_and_result = [tape.block(size // rows) for _ in range(2)]
        del _scattered_and_result
        return [tape.block(size)]

    picked = apply([logits], 1, logits.dtype)
    if picked.node:
        picked.node.rule = rule
    return picked


def loss_on_chosen(context: Context, logits: Tensor) -> Tensor:
    """The cross-entropy of the chosen answers, which are the first half of the batch."""
    pairs = context.batch // 2
    chosen = ops.view(logits, logits.numel // 2)
    log_probabilities = ops.squash(contiguous(ops.view(chosen, chosen.numel - pairs * context.shape.vocab), pairs))
    return apply([log_probabilities], 1, logits.dtype, saves=[log_probabilities])
