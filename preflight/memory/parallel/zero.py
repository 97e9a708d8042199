"""One rank of ZeRO stage 1 or 2. Tensors are named as in DeepSpeed's stage_1_and_2.py."""

from __future__ import annotations

from preflight.memory.device import Device
from preflight.memory.parallel.moments import briefly, holding, trace_flat_step, trace_passes
from preflight.memory.parallel.sharding import head_sizes, largest_numel, numel, pinning_waste, whole_resident
from preflight.memory.parallel.zero_config import under_deepspeed, zero_config
from preflight.memory.parameters import Trainable
from preflight.memory.step import Footprint, ledger_with, model_copies, optimizer_for
from preflight.memory.trace.autograd import ITEM_SIZE


def zero_rank(device: Device) -> Footprint:
    resolved, config = under_deepspeed(device.resolved), zero_config(device.resolved)
    job, resident = resolved.job, whole_resident(resolved)
    item, offloads, accumulates = ITEM_SIZE[job.dtype], job.offload != "none", job.grad_accum > 1
    trained = numel(resident.trainable)
    partition = -(-trained // job.gpus)
    optimizer = optimizer_for(resolved, [Trainable(partition, 1, "fp32")])
    master = 4 * partition  # single_partition_of_fp32_groups

    ledger = ledger_with(
        resolved,
        {"weights": model_copies(resolved) * resident.weights, "adapters": item * trained if resident.adapters else 0},
        {"buffers": item * largest_numel(resident.trainable)} if offloads else {"optimizer": master + optimizer.state},
    )
    ipg_buffers = item * config.reduce_bucket * (2 if config.overlap_comm else 1)
    grads_in_partition = 0 if offloads else item * partition
    reduces_as_it_goes = job.strategy == "zero2" or config.overlap_comm
    kept = grads_in_partition if job.strategy == "zero2" else item * trained
    earlier = kept if accumulates else 0
    tied_gradient = head_sizes(resolved).trained if resolved.shape.tied else 0
    buckets = ipg_buffers if reduces_as_it_goes else 0
    at_end = earlier + kept if job.strategy == "zero2" else kept
    trace_passes(
        resolved,
        ledger,
        at_loss={"buffers": buckets, "gradients": earlier},
        at_top={"buffers": buckets, "gradients": earlier + tied_gradient},
        at_bottom={"buffers": buckets, "gradients": at_end + tied_gradient},
    )
    # allreduce_bucket flattens the bucket into a copy. Where one bucket takes everything, no partition exists yet.
    bucket_copy = item * min(trained, config.reduce_bucket) if job.gpus > 1 else 0
    reduced = grads_in_partition if trained > config.reduce_bucket else 0
    unreduced = earlier if job.strategy == "zero2" else kept
    briefly(ledger, "reducing the gradients", {"buffers": ipg_buffers + bucket_copy, "gradients": unreduced + reduced})
    if not offloads:
        with holding(ledger, {"gradients": grads_in_partition}):
            trace_flat_step(ledger, partition, item, optimizer.temporaries)

    # Unless it is quantized, the model is cast on the host and only then moved.
    loaded = whole_resident(device.resolved, device.free) if device.resolved.quantization else resident
    footprint = Footprint(loaded.load_peak, loaded.prepare_peak, ledger, optimizer.paged)
    if not offloads or config.uses_nvme:
        return footprint
    on_host = [master, master, item * partition]  # with its gradient, and the buffer that goes back to the GPU
    pinning = sum(map(pinning_waste, on_host)) if config.pins_optimizer else 0
    summed = item * partition if accumulates else 0  # accumulated_grads_in_cpu
    return footprint._replace(offloaded=sum(on_host) + summed + optimizer.state, pinning=pinning)
