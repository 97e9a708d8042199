"""The phases before training: `from_pretrained`, then the k-bit cast and the adapters."""

from __future__ import annotations

from typing import NamedTuple, Sequence

from preflight.memory.parameters import (
    Parameter,
    Trainable,
    has_fused_experts,
    parameter_of,
    tensor_sizes,
    trainable_tensors,
)
from preflight.memory.setup import Setup
from preflight.memory.share import Share, weights_in
from preflight.memory.trace.autograd import ITEM_SIZE
from preflight.memory.trace.ledger import Ledger, Peak, with_remainder
from preflight.model.architecture.history import history_of
from preflight.model.architecture.layout import output_weights

MIB = 2**20
_WARM_UP_HEADROOM = int(1.2 * 2**30)


class Resident(NamedTuple):
    """What stays on the GPU once the model is ready."""

    load_peak: Peak
    prepare_peak: Peak
    weights: int
    adapters: int
    trainable: Sequence[Trainable]


def load_and_prepare(setup: Setup, share: Share, free: int | None) -> Resident:
    held = [(parameter_of(weight, setup), layers) for weight, layers in weights_in(share, setup.shape)]
    trainable = [
        tensor._replace(copies=tensor.copies * layers)
        for parameter, layers in held
        for tensor in trainable_tensors(parameter, setup)
    ]
    tied_head = parameter_of(output_weights(setup.shape)["head"], setup)
    if share.head and setup.shape.tied and setup.job.method == "lora":
        trainable += trainable_tensors(tied_head, setup)
    if setup.job.method == "prefix":
        trainable.append(Trainable(setup.job.prefix_len, _prefix_width(setup, share), "fp32", embedding=True))
    adapters = 0 if setup.job.method == "full" else sum(tensor.size for tensor in trainable)

    ledger = Ledger()
    _load(ledger, held, setup, share, free)
    load_peak, ledger.peak = ledger.peak, Peak(0, {}, "")
    _cast_to_fp32(ledger, held, setup)
    ledger.moment = "adding the adapters"
    ledger.change("weights", sum(layers * _growth(each, each.widest_dtype, each.dtype, setup) for each, layers in held))
    ledger.change("adapters", adapters)
    return Resident(load_peak, ledger.peak, ledger.live["weights"], adapters, trainable)


def _prefix_width(setup: Setup, share: Share) -> int:
    """A key and a value for each layer. For an encoder-decoder, peft goes by the encoder's depth and width."""
    if share.encoder:
        return 2 * len(share.encoder) * setup.shape.hidden
    return 2 * len(share.layers) * setup.shape.kv_heads * setup.shape.head_dim


def _load(ledger: Ledger, held: list[tuple[Parameter, int]], setup: Setup, share: Share, free: int | None) -> None:
    if setup.behaviour.warms_for_quantized and not setup.behaviour.warms_exactly and setup.quantizes_on_load:
        ledger.moment = "reserving room for the weights"
        _briefly(ledger, _warm_up_block(held, setup, free))
    ledger.moment = "loading the weights"
    loaded = sum(layers * _size(parameter, parameter.loaded_dtype, setup) for parameter, layers in held)
    ledger.change("weights", loaded + _buffers(setup, share))
    _briefly(ledger, max((_loading_copy(parameter, setup) for parameter, _ in held), default=0))


def _warm_up_block(held: list[tuple[Parameter, int]], setup: Setup, free: int | None) -> int:
    """Half of the unquantized model without its head, or half of what is free where that is less."""
    whole = sum(
        layers * parameter.weight.params * ITEM_SIZE[parameter.loaded_dtype]
        for parameter, layers in held
        if parameter.weight.kind != "head"
    )
    if free is None:
        return whole // 2
    headroom = _WARM_UP_HEADROOM if setup.behaviour.warm_up_keeps_headroom else free // 20
    return max(0, min(whole, free - headroom)) // 2


def _loading_copy(parameter: Parameter, setup: Setup) -> int:
    """A second copy that is on the GPU only while this weight loads."""
    weight = parameter.weight
    size = weight.rows * weight.cols * ITEM_SIZE[parameter.loaded_dtype]
    if parameter.packing and setup.quantizes_on_load:
        return size
    if weight.kind == "expert" and has_fused_experts(setup) and not setup.family.attention_sinks:
        return 2 * size * weight.copies  # the gate's and the up projection's stacks, before they are joined
    if weight.kind == "embedding" and setup.family.saves_tied_head and not parameter.packing:
        return size
    return 0


def _cast_to_fp32(ledger: Ledger, held: list[tuple[Parameter, int]], setup: Setup) -> None:
    """`prepare_model_for_kbit_training` goes tensor by tensor, and holds both copies of each for a moment."""
    ledger.moment = "casting the unquantized weights to fp32"
    for parameter, layers in held:
        growth = _growth(parameter, parameter.loaded_dtype, parameter.widest_dtype, setup)
        ledger.change("weights", layers * growth)
        if growth and not parameter.packing:
            before = _size(parameter, parameter.loaded_dtype, setup)
            fused = parameter.weight.kind == "expert" and has_fused_experts(setup)
            _briefly(ledger, before if fused else before // parameter.weight.copies)


def _growth(parameter: Parameter, before: str, after: str, setup: Setup) -> int:
    return _size(parameter, after, setup) - _size(parameter, before, setup)


def _briefly(ledger: Ledger, size: int) -> None:
    ledger.change("weight_copies", size)
    ledger.change("weight_copies", -size)


def _size(parameter: Parameter, dtype: str, setup: Setup) -> int:
    behaviour = setup.behaviour
    own_segment = not (behaviour.warms_for_quantized if setup.quantization else behaviour.warms_allocator)
    return parameter.weight.copies * sum(_allocated(size, own_segment) for size in tensor_sizes(parameter, dtype))


def _allocated(size: int, own_segment: bool) -> int:
    rounded = size + -size % 512
    return with_remainder(rounded) if own_segment else rounded


def _buffers(setup: Setup, share: Share) -> int:
    """Tables that the model's code makes once, for the longest sequence that its config allows."""
    shape, installed, history = setup.shape, setup.behaviour.transformers, history_of(setup.shape.family)
    layers, pairs, item_size = len(share.layers), shape.positions**2, ITEM_SIZE[setup.job.dtype]
    size = 0
    if history.layer_masks.holds(installed):
        size += layers * pairs
    if history.model_mask.holds(installed) and share.embedding:
        size += pairs
    if shape.alibi and setup.family.caches_alibi and not setup.job.trains:
        size += shape.heads * pairs * item_size
    if history.rotary_tables.holds(installed) and not shape.alibi:
        size += layers * 2 * shape.positions * shape.head_dim * (4 if history.rotary_tables_in_fp32 else item_size)
    return size
