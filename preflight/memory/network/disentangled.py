"""DeBERTa's attention, which adds two terms for relative positions to the scores, and has no fused kernel."""

from __future__ import annotations

from preflight.memory.network.context import Context, Module
from preflight.memory.network.kernels import AttentionOutput
from preflight.memory.network.linear import linear
from preflight.memory.parameters import Parameter
from preflight.memory.trace import ops
from preflight.memory.trace.autograd import Tensor, apply, record

_INDEX_SIZE = 8


def disentangled_attention(context: Context, x: Tensor, module: Module) -> AttentionOutput:
    tape, shape = x.tape, context.shape
    if context.cache is not None:  # the model collects every layer's input, asked or not
        context.cache.append(x)
    q, k, v = (ops.copy(linear(context, x, module[role])) for role in "qkv")
    count = context.tokens * context.length * shape.heads
    scores = ops.matmul(q, ops.scale(k), count)
    relative = _relative_scores(context, q, k, module)
    scores = ops.add(scores, relative)
    scores = apply([scores], count, scores.dtype, saves=[tape.empty(context.tokens * context.length, "bool")])
    probabilities = ops.softmax(scores, in_fp32=tape.autocast is not None)
    probabilities = ops.dropout(probabilities, context.drops and shape.attention_dropout)
    attended = ops.copy(ops.matmul(probabilities, v, v.numel))
    del q, k, v, scores, relative, probabilities
    return AttentionOutput(linear(context, attended, module["o"]))


def _relative_scores(context: Context, q: Tensor, k: Tensor, module: Module) -> Tensor:
    """The scores of each query with the positions' keys, plus those of each key with the positions' queries."""
    shape = context.shape
    table = q.tape.empty(shape.relative_positions * shape.hidden, context.stream_dtype)
    record(table, [], leaf=module["q"].trainable)
    table = ops.dropout(table, context.drops and shape.dropout)
    of_queries, of_keys = (_for_each_row(context, table, module[role]) for role in "qk")
    first = _gathered(context, q, of_keys)
    total = ops.copy(ops.scale(first))
    second = _gathered(context, k, of_queries)
    term = ops.scale(second)
    summed = Tensor(q.tape, total.numel, total.dtype, total.block)  # in place
    if node := record(summed, [total, term]):
        node.passes = True
    return summed


def _for_each_row(context: Context, table: Tensor, projection: Parameter) -> Tensor:
    return ops.resize(linear(context, table, projection), context.batch * table.numel)


def _gathered(context: Context, content: Tensor, positions: Tensor) -> Tensor:
    """The score for each pair of tokens, picked from those for every distance. `gather` saves all of those."""
    rows = context.tokens * context.shape.heads
    by_distance = ops.matmul(content, positions, rows * context.shape.relative_positions)
    index = content.tape.empty(_INDEX_SIZE * context.length**2, "int8")
    return apply([by_distance], rows * context.length, by_distance.dtype, saves=[by_distance, index])
