"""A whole model on every GPU: DistributedDataParallel and DataParallel."""

from __future__ import annotations

from preflight.memory.device import Device
from preflight.memory.loading import load_and_prepare
from preflight.memory.module_group import whole_model
from preflight.memory.optimizers import OptimizerMemory
from preflight.memory.parallel.moments import after_forward, briefly, holding, logits_size, peak_of
from preflight.memory.step import Footprint, trace_footprint, trace_training


def ddp_rank(device: Device) -> Footprint:
    """The footprint of one DDP rank.

    The reducer's buckets are a second copy of the gradients: the Trainer leaves `gradient_as_bucket_view` off.
    """
    resolved, modules = device.resolved, whole_model(device.resolved.shape)
    resident = load_and_prepare(resolved, modules, device.free)
    buckets = sum(tensor.size for tensor in resident.trainable) if resolved.job.gpus > 1 else 0
    return trace_footprint(resolved, modules, resident, {"buffers": buckets})


def data_parallel_main(device: Device) -> Footprint:
    """The footprint of DataParallel's first GPU, which has the optimizer.

    `gather` brings it every replica's logits, and `Broadcast` their gradients.
    """
    resolved, modules = device.resolved, whole_model(device.resolved.shape)
    resident = load_and_prepare(resolved, modules, device.free)
    footprint = trace_footprint(resolved, modules, resident)
    gradients = sum(tensor.size for tensor in resident.trainable)
    log_probabilities = logits_size(resolved, "fp32")
    gathered = (1 + resolved.job.gpus) * logits_size(resolved, "fp32" if resolved.autocast else None)
    with holding(footprint.step, {"gradients": gradients if resolved.job.grad_accum > 1 else 0}):
        briefly(footprint.step, "gathering the outputs", after_forward(resolved, modules, log_probabilities + gathered))
        briefly(footprint.step, "summing the gradients", {"gradients": 2 * gradients})
    return footprint


def data_parallel_replica(device: Device) -> Footprint:
    """The footprint of one of DataParallel's other GPUs.

    `replicate` copies the model again for each batch, so nothing is loaded, summed or optimized here.
    """
    resolved = device.resolved._replace(job=device.resolved.job._replace(grad_accum=1))
    modules = whole_model(resolved.shape)
    step = trace_training(resolved, modules, load_and_prepare(resolved, modules, None), OptimizerMemory(0))
    return Footprint(peak_of("loading the weights", {}), peak_of("adding the adapters", {}), step)
