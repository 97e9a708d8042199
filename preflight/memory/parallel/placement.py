"""Where `device_map="auto"` puts each module: `get_balanced_memory`, then `infer_auto_device_map`."""

from __future__ import annotations

import math
from typing import NamedTuple, Sequence

from preflight.memory.parameters import parameter_of, tensor_sizes
from preflight.memory.setup import Setup
from preflight.memory.share import Share, weights_in, whole_model
from preflight.memory.trace.autograd import ITEM_SIZE
from preflight.model.architecture.layout import Weight

EMPTY = Share((), embedding=False, final_norm=False, head=False)

_LAYERS_OF_SLACK = 1.25  # over an even split
_USED_OF_A_LONE_GPU = 0.9
_USED_BY_BITSANDBYTES = 0.9  # its quantizers' `adjust_max_memory`


class Unit(NamedTuple):
    """Modules that the planner keeps together, and their size as it counts them."""

    share: Share
    size: int


class Placement(NamedTuple):
    on_gpus: list[list[Unit]]
    spilled: list[Unit]


def place(setup: Setup, free: Sequence[int | None]) -> Placement:
    """A GPU whose free memory is unknown is taken to be large enough."""
    units = _units(setup)
    on_gpus: list[list[Unit]] = []
    for index, limit in enumerate(_limits(setup, units, free)):
        on_gpus.append([])
        used = 0
        while units:
            # The first GPU keeps room to run the largest module that might yet be offloaded.
            reserve = 0 if index else max((unit.size for unit in units[1:]), default=0)
            if used + units[0].size + reserve > limit:
                break
            used += units[0].size
            on_gpus[-1].append(units.pop(0))
    return Placement(on_gpus, units)


def joined(units: Sequence[Unit]) -> Share:
    shares = [unit.share for unit in units]
    return Share(
        layers=tuple(kind for share in shares for kind in share.layers),
        encoder=tuple(kind for share in shares for kind in share.encoder),
        embedding=any(share.embedding for share in shares),
        final_norm=any(share.final_norm for share in shares),
        head=any(share.head for share in shares),
    )


def uses_bitsandbytes(setup: Setup) -> bool:
    """Also where a fault in transformers leaves the layers unquantized."""
    return setup.quantization.method == "bitsandbytes" if setup.quantization else setup.job.quant != "none"


def _units(setup: Setup) -> list[Unit]:
    whole, tied = whole_model(setup.shape), setup.shape.tied
    shares = [
        EMPTY._replace(embedding=True, head=tied),
        *(EMPTY._replace(encoder=(kind,)) for kind in whole.encoder),
        *(EMPTY._replace(layers=(kind,)) for kind in whole.layers),
        EMPTY._replace(final_norm=True),
        *([] if tied else [EMPTY._replace(head=True)]),
    ]
    sizes = {
        share: sum(count * _planned_size(weight, setup) for weight, count in weights_in(share, setup.shape))
        for share in set(shares)
    }
    return [Unit(share, sizes[share]) for share in shares]


def _planned_size(weight: Weight, setup: Setup) -> int:
    parameter, quantization = parameter_of(weight, setup), setup.quantization
    if quantization and quantization.method == "bitsandbytes":
        bits = quantization.bits or 8  # the scales are left out
        # Before transformers 5, all but the head and what is tied to it counts as quantized, whether it is or not.
        is_head = weight.kind == "head" or (setup.shape.tied and weight.name == setup.family.embedding)
        if setup.behaviour.transformers < (5,) and not is_head:
            return weight.params * bits // 8
        if parameter.packing:
            return weight.numel * bits // 8 + (weight.params - weight.numel) * ITEM_SIZE[parameter.loaded_dtype]
    return weight.copies * sum(tensor_sizes(parameter, parameter.loaded_dtype))


def _limits(setup: Setup, units: Sequence[Unit], free: Sequence[int | None]) -> list[float]:
    limits = [math.inf if size is None else size for size in free]
    if len(limits) == 1:
        limits[0] *= _USED_OF_A_LONE_GPU
    layers = [unit.size for unit in units if unit.share.layers or unit.share.encoder]
    layer = max(layers) if setup.behaviour.transformers >= (5,) else layers[0]
    even_split = sum(unit.size for unit in units) // len(limits) + int(_LAYERS_OF_SLACK * layer)
    limits[:-1] = [min(even_split, limit) for limit in limits[:-1]]
    return [limit * (_USED_BY_BITSANDBYTES if uses_bitsandbytes(setup) else 1) for limit in limits]
