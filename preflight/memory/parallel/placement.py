"""Where `device_map="auto"` puts each module: `get_balanced_memory`, then `infer_auto_device_map`."""

from __future__ import annotations

import math
from typing import NamedTuple, Sequence

from preflight.memory.module_group import ModuleGroup, weights_in, whole_model
from preflight.memory.parameters import parameter_of, tensor_sizes
from preflight.memory.resolved_job import ResolvedJob
from preflight.memory.trace.autograd import ITEM_SIZE
from preflight.model.architecture.layout import Weight

EMPTY = ModuleGroup((), embedding=False, final_norm=False, head=False)

_EXTRA_LAYERS = 1.25  # over an even split
_SINGLE_GPU_FRACTION = 0.9
_BITSANDBYTES_FRACTION = 0.9  # its quantizers' `adjust_max_memory`


class Unit(NamedTuple):
    """Modules that the planner keeps together, and their size as it counts them."""

    modules: ModuleGroup
    size: int


class Placement(NamedTuple):
    on_gpus: list[list[Unit]]
    spilled: list[Unit]


def place(resolved: ResolvedJob, free: Sequence[int | None]) -> Placement:
    """The modules of each GPU, and those left for the CPU.

    A GPU whose free memory is unknown is taken to be large enough.
    """
    units = _units(resolved)
    on_gpus: list[list[Unit]] = []
    for index, limit in enumerate(_limits(resolved, units, free)):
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


def joined(units: Sequence[Unit]) -> ModuleGroup:
    groups = [unit.modules for unit in units]
    return ModuleGroup(
        layers=tuple(kind for group in groups for kind in group.layers),
        encoder=tuple(kind for group in groups for kind in group.encoder),
        embedding=any(group.embedding for group in groups),
        final_norm=any(group.final_norm for group in groups),
        head=any(group.head for group in groups),
    )


def uses_bitsandbytes(resolved: ResolvedJob) -> bool:
    """Whether the model loads through bitsandbytes, even if a bug in transformers leaves its layers unquantized."""
    return resolved.quantization.method == "bitsandbytes" if resolved.quantization else resolved.job.quant != "none"


def _units(resolved: ResolvedJob) -> list[Unit]:
    whole, tied = whole_model(resolved.shape), resolved.shape.tied
    groups = [
        EMPTY._replace(embedding=True, head=tied),
        *(EMPTY._replace(encoder=(kind,)) for kind in whole.encoder),
        *(EMPTY._replace(layers=(kind,)) for kind in whole.layers),
        EMPTY._replace(final_norm=True),
        *([] if tied else [EMPTY._replace(head=True)]),
    ]
    sizes = {
        group: sum(count * _planned_size(weight, resolved) for weight, count in weights_in(group, resolved.shape))
        for group in set(groups)
    }
    return [Unit(group, sizes[group]) for group in groups]


def _planned_size(weight: Weight, resolved: ResolvedJob) -> int:
    parameter, quantization = parameter_of(weight, resolved), resolved.quantization
    if quantization and quantization.method == "bitsandbytes":
        bits = quantization.bits or 8  # the scales are left out
        # Before transformers 5, all but the head and what is tied to it counts as quantized, whether it is or not.
        is_head = weight.kind == "head" or (resolved.shape.tied and weight.name == resolved.family.embedding)
        if resolved.behaviour.transformers < (5,) and not is_head:
            return weight.params * bits // 8
        if parameter.packing:
            return weight.numel * bits // 8 + (weight.params - weight.numel) * ITEM_SIZE[parameter.loaded_dtype]
    return weight.copies * sum(tensor_sizes(parameter, parameter.loaded_dtype))


def _limits(resolved: ResolvedJob, units: Sequence[Unit], free: Sequence[int | None]) -> list[float]:
    limits = [math.inf if size is None else size for size in free]
    if len(limits) == 1:
        limits[0] *= _SINGLE_GPU_FRACTION
    layers = [unit.size for unit in units if unit.modules.layers or unit.modules.encoder]
    layer = max(layers) if resolved.behaviour.transformers >= (5,) else layers[0]
    even_split = sum(unit.size for unit in units) // len(limits) + int(_EXTRA_LAYERS * layer)
    limits[:-1] = [min(even_split, limit) for limit in limits[:-1]]
    return [limit * (_BITSANDBYTES_FRACTION if uses_bitsandbytes(resolved) else 1) for limit in limits]
