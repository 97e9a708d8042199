"""One GPU of a job, and the modules of the model that it holds."""

from __future__ import annotations

from collections import Counter
from typing import Iterator, NamedTuple

from preflight.machine.record import Gpu
from preflight.memory.setup import Setup
from preflight.model.architecture.layout import (
    LayerKind,
    Weight,
    decoder_kinds,
    input_weights,
    layer_weights,
    output_weights,
    vision_weights,
)
from preflight.model.architecture.shape import Shape


class Share(NamedTuple):
    layers: tuple[LayerKind, ...]
    encoder: tuple[LayerKind, ...] = ()
    embedding: bool = True
    final_norm: bool = True
    head: bool = True


class Seat(NamedTuple):
    """One of the GPUs that a job asks for."""

    card: Gpu | None  # None where the machine has too few
    setup: Setup
    context: int

    @property
    def free(self) -> int | None:
        """Bytes left for tensors, once CUDA has its context."""
        return self.card.free_mib * 2**20 - self.context if self.card and self.card.free_mib is not None else None


def whole_model(shape: Shape) -> Share:
    return Share(tuple(decoder_kinds(shape)), (LayerKind(),) * shape.encoder_layers)


def weights_in(share: Share, shape: Shape) -> Iterator[tuple[Weight, int]]:
    """Each distinct weight, in the order of loading, with how many layers hold one."""
    if share.embedding:
        yield from ((weight, 1) for weight in (*vision_weights(shape), *input_weights(shape).values()))
    for kind, count in Counter(share.encoder + share.layers).items():
        yield from ((weight, count) for weight in layer_weights(shape, kind).values())
    for weight in output_weights(shape).values():
        if (share.head and not shape.tied) if weight.kind == "head" else share.final_norm:
            yield weight, 1
