"""What a job needs of the host's RAM."""

from __future__ import annotations

from preflight.memory.loading import MIB
from preflight.memory.record import HostNeed
from preflight.memory.resolved_job import ResolvedJob
from preflight.memory.step import JobFootprint, model_copies
from preflight.memory.trace.autograd import ITEM_SIZE
from preflight.model.architecture.components import count_params
from preflight.model.record import Model

_MAPS_CHECKPOINTS_SINCE = (4, 43)  # weights that need no cast stay views of the mapped file


def host_need(
    resolved: ResolvedJob, model: Model, job_footprint: JobFootprint, paged_out: int, local_ranks: int
) -> HostNeed | None:
    """The job's largest use of host RAM, or None where it keeps nothing of the model's size there."""
    local = job_footprint.footprints[:local_ranks]
    offloaded, pinning = sum(rank.offloaded for rank in local), sum(rank.pinning for rank in local)
    loading = (
        _copies_on_loading(resolved, model, local_ranks) * count_params(resolved.shape) * ITEM_SIZE[resolved.job.dtype]
    )
    needs = (
        HostNeed("offload", offloaded // MIB, (offloaded + pinning) // MIB),
        HostNeed("loading", loading // MIB, loading // MIB),
        HostNeed("paging", paged_out // MIB, paged_out // MIB),
    )
    largest = max(needs, key=lambda need: need.most_mib)
    return largest if largest.most_mib else None


def _copies_on_loading(resolved: ResolvedJob, model: Model, local_ranks: int) -> int:
    job = resolved.job
    has_a_device_map = job.device_map or (job.trainer_spec.loads_straight_to_gpu and job.strategy != "fsdp")
    if has_a_device_map or job.quant != "none" or model.quantization or job.strategy == "zero3":
        return 0  # tensor by tensor to the GPU; `zero.Init` splits each as it is made
    is_cast = job.dtype != model.dtype if model.dtype else job.dtype == "fp32"
    if resolved.behaviour.transformers >= _MAPS_CHECKPOINTS_SINCE and not is_cast:
        return 0
    on_one_rank = job.strategy == "dp" or (
        job.strategy == "fsdp" and fsdp_option(resolved, "cpu_ram_efficient_loading") == "true"
    )
    return model_copies(resolved) * (1 if on_one_rank else local_ranks)


def fsdp_option(resolved: ResolvedJob, name: str) -> str:
    """A value of `fsdp_config`, in lower case; empty where it isn't given."""
    return resolved.job.fsdp_options.get(name, resolved.job.arguments.fsdp_config.get(name, ""))
