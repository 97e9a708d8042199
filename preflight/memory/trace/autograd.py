"""Tensors, the tape that records what backward will need, and backward itself."""

from __future__ import annotations

from typing import Callable, NamedTuple, Sequence

from preflight.memory.trace.ledger import Block, Ledger, Part

ITEM_SIZE = {"fp32": 4, "fp16": 2, "bf16": 2, "int8": 1, "bool": 1}


class Tape:
    """The state that torch keeps per thread while a model runs."""

    def __init__(self, ledger: Ledger, autocast: str | None, *, records: bool = True, saves: bool = True) -> None:
        self.ledger = ledger
        self.autocast = autocast
        self.records = records  # False is `no_grad`
        self.saves = saves  # False inside a non-reentrant checkpoint, which recomputes what it would have saved
        self.part: Part = "activations"
        self.steps: list[Node | Boundary] = []
        self.cast_cache: list[Tensor] = []  # autocast keeps its copies of trainable weights until it ends
        self.graph_attributes: list[Block | None] = []  # set on a function's context, so alive as long as the graph

    def empty(self, numel: int, dtype: str, part: Part | None = None) -> Tensor:
        return Tensor(self, numel, dtype, self.block(numel * ITEM_SIZE[dtype], part))

    def block(self, size: int, part: Part | None = None) -> Block:
        return Block(self.ledger, size, part or self.part)

    def repeat(self, times: int, step: Callable[[Tensor], Tensor], carried: list[Tensor]) -> None:
        """Replace the one tensor in `carried` with `step` applied to it `times` over, tracing one application."""
        outside = self.ledger.repeats
        self.ledger.open_repeat(times)
        self.steps.append(Boundary(times, opens=True))
        carried[0].belong_to(self.ledger.repeats)
        carried[0] = step(carried[0])
        carried[0].belong_to(outside)
        self.steps.append(Boundary(times, opens=False))
        self.ledger.close_repeat()


class Tensor:
    """A tensor with a size and no values.

    `block` is None for a weight, whose memory is counted once for the whole run.
    """

    __slots__ = ("block", "dtype", "node", "numel", "tape", "trained")

    def __init__(self, tape: Tape, numel: int, dtype: str, block: Block | None) -> None:
        self.tape, self.numel, self.dtype, self.block = tape, numel, dtype, block
        self.node: Node | None = None
        self.trained = False  # a weight that requires a gradient, even where none is being recorded

    @property
    def size(self) -> int:
        return self.numel * ITEM_SIZE[self.dtype]

    def belong_to(self, repeats: tuple[int, ...]) -> None:
        if self.block:
            self.block.belong_to(repeats)

    def detached(self, tape: Tape) -> Tensor:
        return Tensor(tape, self.numel, self.dtype, self.block)


class Boundary(NamedTuple):
    times: int
    opens: bool


class Node:
    """How one operation goes backward: by default it allocates a gradient for each input that needs one."""

    __slots__ = ("collects", "dtype", "grads", "inputs", "numel", "part", "passes", "rule", "saved", "scratch")

    def __init__(self, output: Tensor, inputs: Sequence[Node], part: Part) -> None:
        self.numel, self.dtype, self.inputs, self.part = output.numel, output.dtype, inputs, part
        self.saved: Sequence[Block | None] = ()
        self.scratch: Sequence[int] = ()  # bytes of each temporary that its backward needs
        self.passes = False  # passes its gradient on unchanged, as a sum, a view or a cast does
        self.collects = False  # keeps incoming gradients apart, as a split does
        self.rule: Callable[[list[Block]], Sequence[Block]] | None = None  # a backward of its own
        self.grads: list[Block] = []


def record(output: Tensor, inputs: Sequence[Tensor], *, leaf: bool = False) -> Node | None:
    tape = output.tape
    sources = [tensor.node for tensor in inputs if tensor.node]
    if tape.records and (sources or leaf):
        output.node = Node(output, sources, output.block.part if output.block else "gradients")
        tape.steps.append(output.node)
    return output.node


def apply(
    inputs: Sequence[Tensor],
    numel: int,
    dtype: str,
    *,
    saves: Sequence[Tensor] = (),
    saves_output: bool = False,
    scratch: Sequence[int] = (),
    passes: bool = False,
    part: Part | None = None,
) -> Tensor:
    """The output of one torch operation that allocates it, recorded for backward."""
    output = inputs[0].tape.empty(numel, dtype, part)
    if node := record(output, inputs):
        node.scratch, node.passes = scratch, passes
        if output.tape.saves:
            node.saved = [tensor.block for tensor in (*saves, *([output] if saves_output else []))]
    return output


def backward(tape: Tape, start: Node, grads: list[Block]) -> None:
    """Run the backward pass from `start`, and empty `grads`. It walks the tape in reverse, as torch's engine does."""
    ledger = tape.ledger
    ledger.awaits_product = True
    start.grads.extend(grads)
    grads.clear()
    while tape.steps:
        step = tape.steps.pop()
        if isinstance(step, Node):
            if step.grads:
                _go_back(ledger, step)
        elif step.opens:
            _carry_gradients_out(tape)
            ledger.close_repeat()
        else:
            ledger.open_repeat(step.times)


def _carry_gradients_out(tape: Tape) -> None:
    outside = tape.ledger.repeats[:-1]
    for waiting in tape.steps:
        for grad in waiting.grads if isinstance(waiting, Node) else ():
            if len(grad.repeats) > len(outside):
                grad.belong_to(outside)


def _go_back(ledger: Ledger, node: Node) -> None:
    results = _input_gradients(ledger, node)
    node.grads.clear()
    node.rule = None
    for index, source in enumerate(node.inputs[: len(results)]):
        if source.dtype != node.dtype:
            results[index] = Block(ledger, source.numel * ITEM_SIZE[source.dtype], _gradient_part(source))
    node.saved = ()
    for source, result in zip(node.inputs, results):
        if source.collects or not source.grads:  # any other is added in place
            source.grads.append(result)


def _input_gradients(ledger: Ledger, node: Node) -> list[Block]:
    if node.rule:
        return list(node.rule(node.grads))
    if node.passes:
        return [node.grads[0]] * len(node.inputs)
    _temporaries = [Block(ledger, size, node.part) for size in node.scratch]
    return [Block(ledger, source.numel * ITEM_SIZE[node.dtype], _gradient_part(source)) for source in node.inputs]


def _gradient_part(node: Node) -> Part:
    return "gradients" if node.part == "weight_copies" else node.part
