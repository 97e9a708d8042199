"""torch's operators: what each allocates, what it saves for backward, and how CUDA autocast treats it.

What is saved follows torch's tools/autograd/derivatives.yaml.
"""

from __future__ import annotations

from typing import Sequence

from preflight.memory.trace.autograd import Tensor, apply, record


def cast(x: Tensor, dtype: str) -> Tensor:
    if x.dtype == dtype:
        return x
    return apply([x], x.numel, dtype, passes=True, part=None if x.block else "weight_copies")


def autocast_down(x: Tensor) -> Tensor:
    """The tensor in the dtype that autocast gives to a matrix product."""
    return cast(x, x.tape.autocast or x.dtype)


def autocast_up(x: Tensor) -> Tensor:
    """The tensor as autocast gives it to an operation that needs the range of fp32."""
    return cast(x, "fp32") if x.tape.autocast else x


def copy(x: Tensor) -> Tensor:
    """`clone`, `contiguous`, or adding a number."""
    return apply([x], x.numel, x.dtype, passes=True)


def scale(x: Tensor) -> Tensor:
    """Multiplying by a number, or `masked_fill`."""
    return apply([x], x.numel, x.dtype)


def resize(x: Tensor, numel: int) -> Tensor:
    """A copy of another size: a reduction, a repeat, a gather."""
    return apply([x], numel, x.dtype)


def view(x: Tensor, numel: int) -> Tensor:
    """A slice. Its backward fills a zero tensor of the whole size."""
    part = Tensor(x.tape, numel, x.dtype, x.block)
    record(part, [x])
    return part


def split(x: Tensor, numels: Sequence[int]) -> list[Tensor]:
    """Views whose gradients are joined once, by `cat`."""
    whole = view(x, x.numel)
    parts = [view(whole, numel) for numel in numels]
    if whole.node:
        whole.node.collects = True
    for part in parts:
        if part.node:
            part.node.passes = True
    return parts


def concat(a: Tensor, b: Tensor) -> Tensor:
    return apply([a, b], a.numel + b.numel, _promoted(a, b), passes=True)


def add(a: Tensor, b: Tensor) -> Tensor:
    return apply([a, b], max(a.numel, b.numel), _promoted(a, b), passes=True)


def add_in_place(total: Tensor, addend: Tensor) -> Tensor:
    """`index_add_`, or writing into a slice. It saves the addend."""
    output = Tensor(total.tape, total.numel, total.dtype, total.block)
    if (node := record(output, [total, addend])) and total.tape.saves:
        node.saved = [addend.block]
    return output


def multiply(a: Tensor, b: Tensor) -> Tensor:
    numel, dtype = max(a.numel, b.numel), _promoted(a, b)
    output = apply([a, b], numel, dtype, saves=_saved_factors(a, b))
    if output.node:  # a broadcast factor's gradient is made at full size, then summed
        output.node.scratch = [output.size for factor in (a, b) if factor.node and factor.numel < numel]
    return output


def matmul(a: Tensor, b: Tensor, numel: int) -> Tensor:
    left, right = autocast_down(a), autocast_down(b)
    if b.trained and right is not b:
        b.tape.cast_cache.append(right)
    return product(left, right, numel)


def product(a: Tensor, b: Tensor, numel: int) -> Tensor:
    """A matrix product that autocast leaves alone."""
    return apply([a, b], numel, a.dtype, saves=_saved_factors(a, b))


def pointwise(x: Tensor) -> Tensor:
    """One kernel that saves its input: SiLU, GELU, `clamp`."""
    return apply([x], x.numel, x.dtype, saves=[x])


def squash(x: Tensor) -> Tensor:
    """One kernel that saves its output: `tanh`, `sigmoid`, ReLU, `exp`, `rsqrt`."""
    return apply([x], x.numel, x.dtype, saves_output=True)


def power(x: Tensor) -> Tensor:
    base = autocast_up(x)
    return apply([base], x.numel, base.dtype, saves=[base], scratch=[base.size] * 2)


def softmax(x: Tensor, *, in_fp32: bool) -> Tensor:
    # The kernel reads fp16 and writes fp32 directly; bf16 is copied first.
    scores = cast(x, "fp32") if in_fp32 and x.dtype == "bf16" else x
    output = apply([scores], x.numel, "fp32" if in_fp32 else x.dtype, saves_output=True)
    if output.node:
        output.node.scratch = [output.size]  # CUDA's backward starts with grad * output
        output.node.dtype = scores.dtype
    return output


def soft_cap(x: Tensor) -> Tensor:
    return scale(squash(scale(x)))


def dropout(x: Tensor, active: bool) -> Tensor:
    if not active:
        return x
    return apply([x], x.numel, x.dtype, saves=[x.tape.empty(x.numel, "bool")])


def _promoted(a: Tensor, b: Tensor) -> str:
    return a.dtype if a.dtype == b.dtype else "fp32"


def _saved_factors(a: Tensor, b: Tensor) -> list[Tensor]:
    return [other for factor, other in ((a, b), (b, a)) if factor.node]
