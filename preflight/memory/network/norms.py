"""Normalization layers. Written out in Python, RMS norms keep fp32 copies of their input."""

from __future__ import annotations

from preflight.memory.network.context import Context
from preflight.memory.parameters import Parameter
from preflight.memory.trace import ops
from preflight.memory.trace.autograd import Tensor, apply


def norm(context: Context, x: Tensor, parameter: Parameter, style: str | None = None) -> Tensor:
    weight = context.tensor(x.tape, parameter)
    style = style or context.family.norm
    if style == "layer":
        source = ops.autocast_up(x)
        return apply([source, weight], x.numel, source.dtype, saves=[source])
    if "norm" in context.fusions:
        return apply([x], x.numel, x.dtype, saves=[x], passes=True)
    if style == "rms-mixed":
        normed = ops.multiply(x, inverse_rms(ops.cast(x, "fp32"), weight.numel))
        return ops.cast(ops.multiply(normed, weight), x.dtype)
    normed = ops.cast(x, "fp32")
    normed = ops.multiply(normed, inverse_rms(normed, weight.numel))
    if style == "rms-fp32":
        normed = ops.multiply(normed, weight)
        return ops.cast(normed, x.dtype)
    return ops.multiply(ops.cast(normed, x.dtype), weight)


def inverse_rms(x: Tensor, width: int) -> Tensor:
    return ops.squash(ops.resize(ops.power(x), x.numel // width))
