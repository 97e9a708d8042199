"""How each weight is held on the GPU: its dtype or packing, and what is trained on it."""

from __future__ import annotations

from functools import partial
from typing import Iterator, NamedTuple

from preflight.job.record import ALL_LINEAR
from preflight.memory.setup import Setup
from preflight.memory.trace.autograd import ITEM_SIZE
from preflight.model.architecture.layout import Weight
from preflight.model.record import Quantization

_BNB_BLOCK = 64  # weights that share one scale in 4-bit
_BNB_SCALE_BLOCK = 256  # scales that share one second-level scale
_DEFAULT_GROUP = 128
_MXFP4_BLOCK = 32


class Trainable(NamedTuple):
    rows: int
    cols: int
    dtype: str
    copies: int = 1
    embedding: bool = False
    idle: bool = False  # it never gets a gradient, so the optimizer keeps nothing for it

    @property
    def numel(self) -> int:
        return self.copies * self.rows * self.cols

    @property
    def size(self) -> int:
        return self.numel * ITEM_SIZE[self.dtype]


class Parameter(NamedTuple):
    weight: Weight
    loaded_dtype: str
    widest_dtype: str  # during the k-bit cast
    dtype: str  # in training
    packing: Quantization | None
    trainable: bool
    copied: bool  # `modules_to_save` trains a copy, and keeps the original
    adapter_dtype: str | None  # None where LoRA leaves it alone


def parameter_of(weight: Weight, setup: Setup) -> Parameter:
    job = setup.job
    if weight.kind == "head":
        weight = weight._replace(name=setup.family.head)
    spared = setup.family.fp32_down and weight.name == setup.family.mlp[-1]
    kept_in_fp32 = spared and (
        job.dtype == "fp16" or (setup.quantizes_on_load and setup.behaviour.fp32_modules_when_quantized)
    )
    packing = None if spared else _packing(weight, setup)
    loaded_dtype = "fp32" if kept_in_fp32 else job.dtype
    widest_dtype = "fp32" if _upcasts(setup) else loaded_dtype
    dtype = "bf16" if weight.kind in ("embedding", "head") and _trl_casts_back(setup) else widest_dtype
    copied = job.method == "lora" and not packing and _is_named(weight, job.modules_to_save)
    adapted = job.method == "lora" and not copied and _is_targeted(weight, setup)
    return Parameter(
        weight=weight,
        loaded_dtype=loaded_dtype,
        widest_dtype=widest_dtype,
        dtype=dtype,
        packing=packing,
        trainable=copied or (job.method == "full" and not packing),
        copied=copied,
        adapter_dtype=_adapter_dtype(dtype, packing, setup) if adapted else None,
    )


def tensor_sizes(parameter: Parameter, dtype: str) -> list[int]:
    """Bytes of each tensor that one copy of the weight takes, when its unpacked tensors are in `dtype`."""
    weight = parameter.weight
    if parameter.packing:
        sizes = _packed_sizes(weight, parameter.packing)
    else:
        sizes = [weight.rows * weight.cols * ITEM_SIZE[dtype]]
    return [*sizes, weight.rows * ITEM_SIZE[dtype]] if weight.bias else sizes


def trainable_tensors(parameter: Parameter, setup: Setup) -> Iterator[Trainable]:
    weight, rank = parameter.weight, setup.job.lora_rank
    tensor = partial(Trainable, copies=weight.copies, idle=weight.idle)
    if parameter.trainable:
        yield tensor(weight.rows, weight.cols, parameter.dtype, embedding=weight.kind == "embedding")
        if weight.bias:
            yield tensor(weight.rows, 1, parameter.dtype)
    if parameter.adapter_dtype:
        yield tensor(rank, weight.cols, parameter.adapter_dtype)
        # A fused gate and up projection get twice the rank, and each half of B spans all of it.
        joined = weight.kind == "expert" and has_fused_experts(setup) and weight.name != setup.family.expert_mlp[-1]
        yield tensor(weight.rows, 2 * rank if joined else rank, parameter.adapter_dtype)
        if setup.job.dora:
            yield tensor(weight.rows, 1, parameter.adapter_dtype)


def is_linear_module(weight: Weight, setup: Setup) -> bool:
    """Only an nn.Linear is quantized by bitsandbytes, or found by `all-linear`."""
    if weight.kind == "router":
        return setup.family.linear_router and not has_fused_experts(setup)
    return weight.kind == "linear" or (weight.kind == "expert" and not has_fused_experts(setup))


def has_fused_experts(setup: Setup) -> bool:
    return setup.behaviour.fuses_experts or setup.family.attention_sinks


def _upcasts(setup: Setup) -> bool:
    spared = setup.quantization and setup.quantization.method == "gptq"
    return setup.job.trains and setup.job.kbit_upcast and not spared


def _is_targeted(weight: Weight, setup: Setup) -> bool:
    targets, behaviour = setup.job.lora_targets, setup.behaviour
    renames = behaviour.adapts_all_experts if ALL_LINEAR in targets else behaviour.adapts_named_experts
    if renames and behaviour.fuses_experts and setup.family.renamed_experts:
        if weight.kind in ("expert", "router"):
            return ALL_LINEAR in targets or _is_named(weight, targets)
        if _is_named(weight, setup.family.expert_mlp):  # peft moves the name away from dense and shared MLPs
            return False
    if ALL_LINEAR in targets:
        return is_linear_module(weight, setup)
    return _is_named(weight, targets) and (weight.kind == "head" or is_linear_module(weight, setup))


def _is_named(weight: Weight, names: tuple[str, ...]) -> bool:
    return any(f".{weight.name}".endswith(f".{name}") for name in names)


def _adapter_dtype(base_dtype: str, packing: Quantization | None, setup: Setup) -> str:
    job = setup.job
    if packing and job.trainer == "trl" and setup.behaviour.trl_halves_adapters and job.mixed_precision != "fp16":
        return "bf16"
    return "fp32" if packing or setup.behaviour.fp32_adapters else base_dtype


def _trl_casts_back(setup: Setup) -> bool:
    """While TRL made the k-bit cast itself, it returned the embedding and the head of a 4-bit model to bf16."""
    job = setup.job
    did_the_cast = job.trainer == "trl" and not setup.behaviour.trl_halves_adapters
    return did_the_cast and job.quant == "4bit" and job.mixed_precision == "bf16"


def _packing(weight: Weight, setup: Setup) -> Quantization | None:
    quantization = setup.quantization
    if not quantization:
        return None
    if quantization.method == "mxfp4":  # has no backward, so training unpacks it on loading
        return quantization if weight.kind == "expert" and not setup.job.trains else None
    if setup.quantizes_on_load:
        passed_over = setup.family.linear_subclass and not setup.behaviour.quantizes_linear_subclasses
        return quantization if is_linear_module(weight, setup) and not passed_over else None
    if setup.quantizes_embedding and weight.kind in ("embedding", "head"):
        return quantization
    return quantization if weight.kind in ("linear", "expert") else None


def _packed_sizes(weight: Weight, packing: Quantization) -> list[int]:
    numel, bits = weight.rows * weight.cols, packing.bits or 8
    codes = numel * bits // 8
    if packing.method == "bitsandbytes" and bits == 4:
        scales = numel // _BNB_BLOCK
        return [codes, scales, 4 * scales // _BNB_SCALE_BLOCK] if packing.double_quant else [codes, 4 * scales]
    if packing.method in ("gptq", "awq"):
        group = packing.group_size if packing.group_size and packing.group_size > 0 else weight.cols
        groups = numel // group
        group_index = [4 * weight.cols] if packing.method == "gptq" else []
        return [codes, 2 * groups, groups * bits // 8, *group_index]  # fp16 scales and packed zero points
    if packing.method == "mxfp4":
        return [numel // 2, numel // _MXFP4_BLOCK]
    if packing.method == "fp8":
        return [numel, 4 * numel // _DEFAULT_GROUP**2]
    return [codes, (4 if packing.method == "bitsandbytes" else 2) * weight.rows]  # one scale a row
