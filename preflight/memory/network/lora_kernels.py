"""LoRA layers whose products are one autograd function, as in axolotl's kernels/lora.py.

Each saves its input and 16-bit copies of its adapters, and unpacks a 4-bit weight only for one product at a time.
"""

from __future__ import annotations

from typing import Sequence

from preflight.job.techniques import Fusion
from preflight.memory.network.context import Context
from preflight.memory.network.linear import linear
from preflight.memory.parameters import Parameter
from preflight.memory.trace import ops
from preflight.memory.trace.autograd import ITEM_SIZE, Tensor, apply, record

_BNB_BLOCK = 64


def is_fused(context: Context, fusion: Fusion, parameters: Sequence[Parameter]) -> bool:
    """Whether the kernel replaces these layers. Each must have an adapter, and DoRA's extra products aren't traced."""
    takes = all(each.adapter_dtype and (not each.packing or each.packing.bits == 4) for each in parameters)
    return fusion in context.fusions and takes and not context.resolved.job.dora


def projections(context: Context, x: Tensor, fusion: Fusion, parameters: Sequence[Parameter]) -> list[Tensor]:
    """The outputs of linear layers that share their input."""
    if not is_fused(context, fusion, parameters):
        return [linear(context, x, parameter) for parameter in parameters]
    inputs = _with_dropped(context, x)
    outputs = [_product(x, parameter) for parameter in parameters]
    whole = _function(context, inputs, parameters, saves=inputs)
    for output in outputs:
        if node := record(output, [whole]):
            node.passes = True
    if whole.node:
        whole.node.collects = True
    return outputs


def fused_mlp(context: Context, x: Tensor, gate: Parameter, up: Parameter, down: Parameter) -> Tensor:
    """A gated MLP. Backward makes the activation again, and writes the gradients over the two saved products."""
    inputs = _with_dropped(context, x)
    saved = [_product(x, gate), _product(x, up)]
    hidden = x.tape.empty(saved[0].numel, saved[0].dtype)
    output = _product(hidden, down)
    whole = _function(context, inputs, (gate, up, down), saves=[*inputs, *saved], scratch=[hidden.size])
    if node := record(output, [whole]):
        node.passes = True
    return output


def _with_dropped(context: Context, x: Tensor) -> list[Tensor]:
    return [x, ops.dropout(x, active=True)] if context.drops and context.resolved.job.lora_dropout else [x]


def _product(x: Tensor, parameter: Parameter) -> Tensor:
    """`matmul_lora`, which adds the adapter's product to the output in place."""
    tape, weight = x.tape, parameter.weight
    _unpacked = [tape.block(size, "weight_copies") for size in _unpacked_sizes(parameter)]
    return tape.empty(x.numel // weight.cols * weight.rows, tape.autocast or x.dtype)


def _function(
    context: Context,
    inputs: Sequence[Tensor],
    parameters: Sequence[Parameter],
    *,
    saves: Sequence[Tensor],
    scratch: Sequence[int] = (),
) -> Tensor:
    """An empty tensor that stands for the function in the graph. All its outputs' gradients meet there."""
    tape, rank = inputs[0].tape, context.resolved.job.lora_rank
    dtype = tape.autocast or inputs[0].dtype
    adapters = [
        context.leaf(tape, rank * width, each.adapter_dtype or dtype, trainable=True)
        for each in parameters
        for width in (each.weight.cols, each.weight.rows)
    ]
    copies = [tape.empty(each.numel, dtype, "weight_copies") for each in adapters if each.dtype != dtype]
    unpacked = max(map(_unpacked_sizes, parameters), key=sum)
    return apply([*inputs, *adapters], 0, dtype, saves=[*saves, *copies], scratch=[*scratch, *unpacked])


def _unpacked_sizes(parameter: Parameter) -> list[int]:
    """The bytes of a 4-bit weight's 16-bit copy, and of its scales in fp32."""
    numel = parameter.weight.rows * parameter.weight.cols
    return [numel * ITEM_SIZE[parameter.loaded_dtype], 4 * numel // _BNB_BLOCK] if parameter.packing else []
