"""The allocations that stay: the weights, the adapters and the optimizer's state, tensor by tensor."""

from __future__ import annotations

from itertools import groupby
from typing import Iterator, Sequence

from preflight.memory.allocator.script import Script
from preflight.memory.loading import Resident
from preflight.memory.parameters import Parameter, Trainable, has_fused_experts, tensor_sizes
from preflight.memory.resolved_job import ResolvedJob
from preflight.memory.trace.autograd import ITEM_SIZE

_MOMENTS = 2


def loading_script(resolved: ResolvedJob, resident: Resident) -> Script:
    """The script up to the first batch."""
    script, parameters = Script(), list(_in_order(resident.parameters, resolved))
    if resident.warm_up:
        script.free(script.allocate(resident.warm_up))
    loaded = [_load(script, parameter, stacked, resolved) for parameter, stacked in parameters]
    for before, after in (("loaded_dtype", "widest_dtype"), ("widest_dtype", "kept_dtype")):
        for numbers, (parameter, stacked) in zip(loaded, parameters):
            dtype = getattr(parameter, after)
            if dtype != getattr(parameter, before) and not parameter.packing:
                replaced, numbers[0] = numbers[0], script.allocate(stacked * tensor_sizes(parameter, dtype)[0])
                script.free(replaced)
    for tensor in _each_tensor(resident.trainable) if resident.adapters else ():
        script.allocate(tensor.size)
    return script


def state_script(trainable: Sequence[Trainable], state: int) -> Script:
    """The script of the optimizer's first step, which makes `state` bytes: two moments for each tensor."""
    script, trained = Script(), [tensor for tensor in trainable if not tensor.unused]
    numel = sum(tensor.numel for tensor in trained)
    for tensor in _each_tensor(trained) if state else ():
        for _ in range(_MOMENTS):
            script.allocate(tensor.numel * state // numel // _MOMENTS)
    return script


def _each_tensor(trainable: Sequence[Trainable]) -> Iterator[Trainable]:
    """Each trained tensor on its own, layer by layer."""
    for copies, alike in groupby(trainable, key=lambda tensor: tensor.copies):
        yield from [tensor._replace(copies=1) for tensor in alike] * copies


def _in_order(parameters: Sequence[tuple[Parameter, int]], resolved: ResolvedJob) -> Iterator[tuple[Parameter, int]]:
    """Each tensor's weight, with the number of experts that it holds, in the order of their names."""
    ends_first = sorted(parameters, key=lambda one: one[0].weight.kind not in ("head", "embedding"))
    for layers, alike in groupby(ends_first, key=lambda one: one[1]):
        layer: list[tuple[Parameter, int]] = []
        for parameter in sorted((parameter for parameter, _ in alike), key=lambda each: each.weight.name):
            copies = parameter.weight.copies
            is_stack = parameter.weight.kind == "expert" and has_fused_experts(resolved)
            layer += [(parameter, copies)] if is_stack else [(parameter, 1)] * copies
        yield from layer * layers


def _load(script: Script, parameter: Parameter, stacked: int, resolved: ResolvedJob) -> list[int]:
    weight, dtype = parameter.weight, parameter.loaded_dtype
    is_packed_here = parameter.packing and resolved.quantizes_on_load
    whole = [script.allocate(weight.rows * weight.cols * ITEM_SIZE[dtype])] if is_packed_here else []
    numbers = [script.allocate(stacked * size) for size in tensor_sizes(parameter, dtype)]
    for number in whole:
        script.free(number)
    return numbers
