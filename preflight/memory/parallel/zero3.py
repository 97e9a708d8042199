"""One rank of ZeRO stage 3. Tensors are named as in DeepSpeed's stage3.py and partitioned_param_coordinator.py."""

from __future__ import annotations

from preflight.memory.device import Device
from preflight.memory.module_group import whole_model
from preflight.memory.parallel.moments import peak_of, trace_flat_step, trace_passes
from preflight.memory.parallel.sharding import head_sizes, largest_numel, numel, pinning_waste, sizes_of, whole_resident
from preflight.memory.parallel.zero_config import ZeroConfig, under_deepspeed, zero_config
from preflight.memory.parameters import Trainable
from preflight.memory.resolved_job import ResolvedJob
from preflight.memory.step import Footprint, ledger_with, model_copies, optimizer_for
from preflight.memory.trace.autograd import ITEM_SIZE
from preflight.model.architecture.components import all_weights


def zero3_rank(device: Device) -> Footprint:
    resolved, config = under_deepspeed(device.resolved), zero_config(device.resolved)
    job, trainable = resolved.job, whole_resident(resolved).trainable
    item, offloads = ITEM_SIZE[job.dtype], job.offload != "none"
    model, head = sizes_of(resolved, whole_model(resolved.shape)), head_sizes(resolved)
    partition = -(-numel(trainable) // job.gpus)
    sub_group = min(partition, config.sub_group)
    shards = model_copies(resolved) * model.whole // job.gpus
    on_gpu = 0 if job.offload == "all" else shards
    optimizer = optimizer_for(resolved, [Trainable(partition, 1, "fp32")])
    master, grad_partitions = 4 * partition, item * partition

    ledger = ledger_with(
        resolved,
        {"weights": on_gpu, "buffers": item * config.reduce_bucket if job.trains else 0},
        {} if offloads else {"optimizer": master + optimizer.state, "gradients": grad_partitions},
    )
    largest = item * max(
        weight.rows * weight.cols for weight, _ in all_weights(resolved.shape) if weight.kind == "linear"
    )
    prefetched = item * config.prefetch_bucket
    # A weight stays gathered after forward if backward reaches it within the reuse distance, counted both ways.
    reused = item * config.max_reuse_distance // 2 if job.trains else 0
    at_head = min(model.whole, max(reused, head.whole) + prefetched)
    in_layers = min(model.whole, max(reused, largest) + prefetched)
    tied_gradient = head.trained if resolved.shape.tied else 0
    bucket_copy = min(model.trained, item * config.reduce_bucket)  # reduce_scatter_coalesced joins its inputs
    trace_passes(
        resolved,
        ledger,
        at_loss={"weight_copies": at_head},
        at_top={"weight_copies": in_layers, "gradients": tied_gradient},
        at_bottom={"weight_copies": min(model.whole, largest + prefetched), "gradients": tied_gradient + bucket_copy},
    )
    if not offloads:
        trace_flat_step(ledger, sub_group, item, optimizer_for(resolved, [Trainable(sub_group, 1, "fp32")]).temporaries)

    if device.resolved.quantization:  # it is loaded whole, without zero.Init
        loaded = whole_resident(device.resolved, device.free)
        footprint = Footprint(loaded.load_peak, loaded.prepare_peak, ledger, optimizer.paged)
    else:
        load = peak_of("loading the weights", {"weights": on_gpu, "weight_copies": max(head.whole, largest)})
        footprint = Footprint(load, peak_of("adding the adapters", {"weights": on_gpu}), ledger, optimizer.paged)
    if not offloads or config.uses_nvme:
        return footprint
    pinning = _pinning_weights(resolved, config, shards - on_gpu)
    if config.pins_optimizer and partition:
        # A sub-group closes with the tensor that takes it past its size. Its master copy and gradient are pinned.
        fullest_group = min(partition, sub_group + largest_numel(trainable) // job.gpus)
        group_blocks = -(-partition // sub_group) * (4 * fullest_group + pinning_waste(4 * fullest_group))
        pinning += pinning_waste(grad_partitions) + 2 * (group_blocks - master)
    return footprint._replace(
        offloaded=shards - on_gpu + 2 * master + optimizer.state + grad_partitions, pinning=pinning
    )


def _pinning_weights(resolved: ResolvedJob, config: ZeroConfig, offloaded: int) -> int:
    """The extra host bytes that pinning the offloaded weights takes.

    zero.Init pins each shard. Trained ones then move into one flat buffer, and torch keeps their old blocks.
    """
    if not (offloaded and config.pins_weights):
        return 0
    job, blocks = resolved.job, 0
    for weight, layers in all_weights(resolved.shape):
        shard = weight.rows * weight.cols * ITEM_SIZE[job.dtype] // job.gpus
        blocks += layers * weight.copies * (shard + pinning_waste(shard))
    return blocks + pinning_waste(offloaded) if job.method == "full" else max(0, blocks - offloaded)
