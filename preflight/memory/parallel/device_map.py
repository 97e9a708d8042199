"""One process, with the model's layers spread over its GPUs."""

from __future__ import annotations

from typing import Sequence

from preflight.machine.record import Gpu
from preflight.memory.device import Device
from preflight.memory.loading import load_and_prepare
from preflight.memory.module_group import ModuleGroup
from preflight.memory.parallel.moments import after_forward, briefly, holding, logits_size, peak_of
from preflight.memory.parallel.placement import Unit, joined, place, uses_bitsandbytes
from preflight.memory.step import Footprint, JobFootprint, trace_footprint
from preflight.memory.trace.ledger import Ledger


def trace_device_map(devices: Sequence[Device]) -> JobFootprint:
    resolved = devices[0].resolved
    on_gpus, spilled = place(resolved, [device.free for device in devices])
    # With nothing on any GPU there is no first GPU to offload to, and no run to trace.
    refused = bool(spilled) and (resolved.job.trains or uses_bitsandbytes(resolved) or not any(on_gpus))
    if refused:  # the estimate then shows what the last GPU would need
        on_gpus[-1] += spilled
    first = next(index for index, units in enumerate(on_gpus) if units)
    footprints: list[Footprint] = []
    alike: dict[tuple[Gpu | None, ModuleGroup], Footprint] = {}  # most of the later GPUs hold the same layers
    for index, (device, units) in enumerate(zip(devices, on_gpus)):
        key = device.card, joined(units)
        if index != first and key not in alike:
            alike[key] = _later_gpu(device, units)
        footprints.append(_first_gpu(device, units, [] if refused else spilled) if index == first else alike[key])
    return JobFootprint(footprints, sum(unit.size for unit in spilled), refused)


def _first_gpu(device: Device, units: list[Unit], offloaded: list[Unit]) -> Footprint:
    """The footprint of the first GPU in use.

    It runs the offloaded modules one at a time, and accelerate's hook brings the model's outputs back to it.
    """
    resolved, modules = device.resolved, joined(units)
    resident = load_and_prepare(resolved, modules, device.free)
    largest_offloaded = max((unit.size for unit in offloaded), default=0)
    footprint = trace_footprint(resolved, joined(units + offloaded), resident, {"weight_copies": largest_offloaded})
    if resolved.job.trains and not modules.head:
        logits = logits_size(resolved)
        if resolved.autocast and logits < logits_size(resolved, "fp32"):
            logits += logits_size(resolved, "fp32")
        summed = sum(tensor.size for tensor in resident.trainable) if resolved.job.grad_accum > 1 else 0
        with holding(footprint.step, {"gradients": summed}):
            briefly(footprint.step, "returning the logits", after_forward(resolved, modules, logits))
    return footprint


def _later_gpu(device: Device, units: list[Unit]) -> Footprint:
    if not units:
        return Footprint(peak_of("loading the weights", {}), peak_of("adding the adapters", {}), Ledger())
    modules = joined(units)
    return trace_footprint(device.resolved, modules, load_and_prepare(device.resolved, modules, device.free))
