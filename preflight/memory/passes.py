"""One batch through the model: to train, to evaluate, or to generate."""

from __future__ import annotations

from importlib import import_module
from typing import Callable, Mapping, NamedTuple

from preflight.memory.module_group import ModuleGroup
from preflight.memory.network.context import Context
from preflight.memory.network.fused_losses import liger_loss, trl_loss
from preflight.memory.network.head import language_model_loss, logits_of
from preflight.memory.network.model import run_body
from preflight.memory.resolved_job import ResolvedJob
from preflight.memory.trace import ops
from preflight.memory.trace.autograd import Tape, Tensor, apply, backward
from preflight.memory.trace.ledger import Ledger, Part

_ENTROPY_CHUNK = 128


class Passes(NamedTuple):
    """How one trainer takes a batch of one task through its models."""

    # The forward passes of a batch, up to the loss. The Context says whether it trains or evaluates.
    loss: Callable[[Context, Tape, ModuleGroup], Tensor]
    # What runs before the batch, such as generation. What it returns stays alive until the backward pass has ended.
    before: Callable[[ResolvedJob, ModuleGroup, Ledger], object] = lambda resolved, modules, ledger: None
    # Whether a frozen copy of the model stays on the GPU. With adapters, the base model usually serves.
    copies_model: Callable[[ResolvedJob], bool] = lambda resolved: (
        resolved.job.task.has_reference and resolved.job.method == "full"
    )
    # What else stays on each GPU for the whole run, in bytes.
    kept: Callable[[ResolvedJob], Mapping[Part, int]] = lambda resolved: {}


def passes_of(resolved: ResolvedJob) -> Passes:
    """The passes that the job's trainer names for its task, or else the task's own."""
    module = resolved.job.passes
    passes: Passes = import_module(module).PASSES if module and resolved.job.trains else Passes(_loss)
    return passes


def train_batch(resolved: ResolvedJob, modules: ModuleGroup, ledger: Ledger, *, stores_gradients: bool) -> None:
    """Trace the forward and backward passes of one batch.

    With `stores_gradients`, each trainable weight's gradient stays on the ledger.
    """
    passes = passes_of(resolved)
    _prepared = passes.before(resolved, modules, ledger)
    context = Context(
        resolved, _rows(resolved, resolved.job.batch_size), training=True, stores_gradients=stores_gradients
    )
    tape = Tape(ledger, resolved.autocast)
    ledger.moment = "the forward pass"
    loss = passes.loss(context, tape, modules)
    ledger.moment = "the backward pass"
    if loss.node:
        backward(tape, loss.node, [tape.block(loss.size)])
    tape.graph_attributes.clear()


def evaluate_batch(resolved: ResolvedJob, modules: ModuleGroup, ledger: Ledger, batch_size: int) -> None:
    ledger.moment = "evaluation"
    passes_of(resolved).loss(
        Context(resolved, _rows(resolved, batch_size), training=False),
        Tape(ledger, resolved.autocast, records=False),
        modules,
    )


def read_prompt(resolved: ResolvedJob, modules: ModuleGroup, ledger: Ledger) -> None:
    """Trace the first pass of `generate`. A prompt of the full length takes more than generating up to that length."""
    ledger.moment = "reading the prompt"
    context = Context(resolved, resolved.job.batch_size, training=False)
    context.cache = []
    tape = Tape(ledger, None, records=False)
    if modules.encoder:  # the decoder goes a token at a time, and caches keys and values for two attentions
        _encoded = run_body(context, tape, modules._replace(layers=(), head=False))
        width = 4 * len(modules.layers) * context.shape.heads * context.shape.head_dim
        tape.empty(context.tokens * width, context.stream_dtype, "kv_cache")
        return
    hidden, head = run_body(context, tape, modules)
    if head:
        last_only = resolved.behaviour.last_logits_only or resolved.family.own_attention
        kept = ops.view(hidden, hidden.numel // context.length) if last_only else hidden
        ops.cast(logits_of(context, kept, head), "fp32")


def _rows(resolved: ResolvedJob, batch_size: int) -> int:
    return batch_size * resolved.job.task.sequences_per_row


def _loss(context: Context, tape: Tape, modules: ModuleGroup) -> Tensor:
    loss, logits = _model_call(context, tape, modules)
    if not context.resolved.job.task.has_reference:
        return loss
    reference = Context(context.resolved, context.batch, training=False)
    _, reference_logits = _model_call(reference, Tape(tape.ledger, tape.autocast, records=False), modules)
    if logits and reference_logits and not context.resolved.behaviour.trl_fuses_log_softmax:
        _log_metrics(context, logits)
    return loss


def _log_metrics(context: Context, logits: Tensor) -> None:
    """Trace the copies that DPOTrainer makes for its metrics, while both models' logits are alive."""
    tape, behaviour = logits.tape, context.resolved.behaviour
    _shifted = tape.block(logits.size)
    if behaviour.trl_copies_logits:
        _shifted_reference = tape.block(logits.size)
        tape.block(logits.size // 2)  # the chosen answers', for their mean
    if behaviour.trl_logs_entropy:  # log-probabilities, probabilities and their product, a chunk at a time
        _chunks = [tape.empty(_ENTROPY_CHUNK * context.shape.vocab, logits.dtype) for _ in range(3)]


def _model_call(context: Context, tape: Tape, modules: ModuleGroup) -> tuple[Tensor, Tensor | None]:
    """The loss and the logits, as they leave autocast. On a GPU without the head, the loss is its last hidden state."""
    job = context.resolved.job
    # T5's decoder has a config of its own, so only checkpointing turns its cache off.
    if job.method == "prefix" or (context.shape.encoder_layers and not context.resolved.checkpointing):
        context.cache = []
    hidden, head = run_body(context, tape, modules)
    if not context.resolved.checkpointing:  # else each checkpoint keeps them among its arguments
        context.masks.clear()
    if head and context.resolved.techniques.drops_prompt_logits:
        hidden = _answers_of(context, hidden)
    logits, scores_answers = None, job.task.loss == "log-probabilities"
    if not head:
        loss = hidden
    elif kernel := context.resolved.techniques.loss:
        from preflight.memory.network.trainer_losses import LOSSES

        loss, logits = LOSSES[kernel](context, hidden, head)
    elif job.loss == "liger":
        loss = liger_loss(context, hidden, head)
    elif job.loss == "chunked" and (not scores_answers or context.resolved.behaviour.trl_tiles_the_head):
        loss = trl_loss(context, hidden, head)
    elif scores_answers:
        loss = logits = logits_of(context, hidden, head)
    else:
        loss, logits = language_model_loss(context, hidden, head)
    del hidden
    tape.cast_cache.clear()
    if logits and tape.autocast:
        logits = ops.cast(logits, "fp32")  # accelerate returns every output in fp32
    context.cache = None
    if logits and scores_answers:
        loss = _sequence_log_probabilities(context, logits)
    return loss, logits


def _answers_of(context: Context, hidden: Tensor) -> Tensor:
    """The hidden states that `logits_to_keep` hands to the head: all but those of the shortest prompt."""
    prompt = min(context.resolved.job.prompt_tokens[0], context.length - 1)
    return ops.resize(hidden, hidden.numel // context.length * (context.length - prompt))


def _sequence_log_probabilities(context: Context, logits: Tensor) -> Tensor:
    """TRL's `selective_log_softmax`: a gather, and a log-sum-exp row by row, whose gradients are then stacked."""
    if context.resolved.behaviour.trl_fuses_log_softmax:  # then only the slice that drops the last token is undone
        return apply([ops.view(logits, logits.numel)], 1, logits.dtype, saves=[logits])
    row = logits.size // context.batch
    logits.tape.block(row)
    return apply([logits], 1, logits.dtype, saves=[logits], scratch=[row] * context.batch)
