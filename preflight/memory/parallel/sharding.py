"""What ZeRO and FSDP have in common: both run the passes on weights in the mixed-precision dtype."""

from __future__ import annotations

from typing import NamedTuple, Sequence

from preflight.memory.loading import Resident, load_and_prepare
from preflight.memory.module_group import ModuleGroup, whole_model
from preflight.memory.parameters import Trainable
from preflight.memory.resolved_job import ResolvedJob
from preflight.memory.trace.autograd import ITEM_SIZE


class Sizes(NamedTuple):
    """The bytes of some modules, in the dtype of the forward and backward passes."""

    whole: int
    trained: int


def in_compute_dtype(resolved: ResolvedJob) -> ResolvedJob:
    if not resolved.autocast:
        return resolved
    job = resolved.job
    halved = job._replace(dtype="fp16" if job.mixed_precision == "fp16" else "bf16", kbit_upcast=False)
    uncast = resolved.techniques._replace(widened=(), fp32_copies=False)
    return resolved._replace(job=halved, behaviour=resolved.behaviour._replace(fp32_adapters=False), techniques=uncast)


def numel(tensors: Sequence[Trainable]) -> int:
    return sum(tensor.numel for tensor in tensors)


def largest_numel(tensors: Sequence[Trainable]) -> int:
    return max((tensor.rows * tensor.cols for tensor in tensors), default=0)


def sizes_of(resolved: ResolvedJob, modules: ModuleGroup) -> Sizes:
    resident = load_and_prepare(resolved, modules, None)
    trained = numel(resident.trainable) * ITEM_SIZE[resolved.job.dtype]
    return Sizes(resident.weights + (trained if resident.adapters else 0), trained)


def embedding_sizes(resolved: ResolvedJob) -> Sizes:
    return sizes_of(resolved, ModuleGroup((), final_norm=False, head=False))


def head_sizes(resolved: ResolvedJob) -> Sizes:
    """The sizes of the head and the final norm. A tied head counts too, since it is gathered like any other."""
    return sizes_of(resolved._replace(shape=resolved.shape._replace(tied=False)), ModuleGroup((), embedding=False))


def layer_sizes(resolved: ResolvedJob) -> Sizes:
    kinds = set(whole_model(resolved.shape).layers)
    return max(
        sizes_of(resolved, ModuleGroup((kind,), embedding=False, final_norm=False, head=False)) for kind in kinds
    )


def whole_resident(resolved: ResolvedJob, free: int | None = None) -> Resident:
    return load_and_prepare(resolved, whole_model(resolved.shape), free)


def pinning_waste(size: int) -> int:
    """The extra bytes that pinning a block takes.

    torch's allocator of pinned memory rounds every block up to a power of two.
    """
    return (1 << (size - 1).bit_length()) - size if size else 0
