"""`torch.utils.checkpoint`: keep a function's input, and run it again in the backward pass."""

from __future__ import annotations

from typing import Callable, Literal

from preflight.memory.trace.autograd import Node, Tape, Tensor, backward, record
from preflight.memory.trace.ledger import Block

# Where a checkpoint's input waits. From host RAM it is copied back to a new tensor, or if `staged`, to a kept buffer.
Inputs = Literal["kept", "offloaded", "staged"]


def checkpoint(
    function: Callable[[Tensor], Tensor], x: Tensor, *, reentrant: bool, inputs: Inputs = "kept", stashes: bool = False
) -> Tensor:
    """The function's output. With `stashes`, backward holds all that this call and the one above it saved."""
    tape, kept = x.tape, x.detached(x.tape)
    kept.node, kept.block = x.node, x.block if inputs == "kept" else None
    first_pass = _inner_tape(tape, records=not reentrant, saves=False)
    output = function(_input_on(first_pass, x)).detached(tape)
    tape.cast_cache += first_pass.cast_cache
    tape.graph_attributes += first_pass.graph_attributes
    first_pass.cast_cache, first_pass.graph_attributes = [], []

    def recompute(grads: list[Block]) -> list[Block]:
        second_pass = _inner_tape(tape, records=True, saves=True)
        again = _input_on(second_pass, kept)
        again.block = again.block or second_pass.block(0 if inputs == "staged" else kept.size, "activations")
        input_grads: list[Block] = []

        def collect(arrived: list[Block]) -> list[Block]:
            input_grads.extend(arrived)
            return []

        if again.node:
            again.node.rule = collect
        result = function(again)
        second_pass.cast_cache.clear()
        start = result.node
        if not reentrant:  # only the saved tensors outlive this second pass
            del result
            second_pass.graph_attributes.clear()
        nodes = (step for step in second_pass.steps if stashes and isinstance(step, Node))
        stash = {block for node in nodes for block in (again.block, *node.saved) if block}
        _stash_above = [second_pass.block(block.requested) for block in stash]
        if start:
            backward(second_pass, start, list(grads) if reentrant else grads)
        return input_grads

    if node := record(output, [x], leaf=True):
        node.rule, node.dtype = recompute, x.dtype
    return output


def _inner_tape(tape: Tape, *, records: bool, saves: bool) -> Tape:
    inner = Tape(tape.ledger, tape.autocast, records=records, saves=saves)
    inner.part = tape.part
    return inner


def _input_on(tape: Tape, x: Tensor) -> Tensor:
    inner = x.detached(tape)
    record(inner, [], leaf=x.node is not None)
    return inner
