"""What a trainer does to a job's tensors that transformers' own Trainer doesn't."""

from __future__ import annotations

from importlib import import_module
from typing import Literal, NamedTuple, Tuple

from preflight.job.record import Job
from preflight.machine.record import Machine
from preflight.model.architecture.layout import WeightKind
from preflight.model.record import Model

# One kernel for a whole operation. The last three do a LoRA layer's products, and save only its input.
Fusion = Literal["norm", "rope", "gate", "lora-qkv", "lora-o", "lora-mlp"]
Fusions = Tuple[Fusion, ...]

LIGER_FUSIONS: Fusions = ("norm", "rope", "gate")
LORA_FUSIONS: Fusions = ("lora-qkv", "lora-o", "lora-mlp")
EXPANDABLE_SEGMENTS = "expandable_segments:True"


class Techniques(NamedTuple):
    """The defaults describe transformers' own Trainer."""

    # Loading.
    dequantizes: bool = False  # an FP8 or MXFP4 checkpoint
    widened: tuple[WeightKind, ...] = ()  # these weights are cast to fp32
    restored: tuple[WeightKind, ...] = ()  # ... and these are then cast back
    fp32_copies: bool = False  # of `modules_to_save`
    half_adapters: bool = False  # they have the model's dtype, where peft would make them fp32

    # The layers.
    fusions: Fusions = ()
    reentrant: bool | None = None  # its checkpoints; None leaves that to transformers
    offloads_inputs: bool = False  # each checkpoint keeps its input in host RAM

    # The loss.
    drops_prompt_logits: bool = False

    allocator: str = ""  # what it puts in PYTORCH_CUDA_ALLOC_CONF; empty where it leaves that as the user has it


def techniques_of(job: Job, machine: Machine, model: Model | None) -> Techniques:
    """Return the techniques of the job's trainer. They follow the job's settings, which advice and `fit` vary."""
    if not job.trainer_spec.techniques:
        return Techniques(fusions=LIGER_FUSIONS if job.loss == "liger" else ())
    from preflight.trainers.start import Start

    # A value that couldn't be read is a gap already, so its default stands in.
    known = job._replace(invocation=job.invocation._replace(unread=(), is_open=False))
    techniques: Techniques = import_module(job.trainer_spec.techniques).techniques(Start(known, machine, model))
    return techniques


def is_dequantized(job: Job, machine: Machine, model: Model | None) -> bool:
    """Return whether the trainer unpacks the checkpoint's quantized weights as it loads them."""
    method = model and model.quantization and model.quantization.method
    if method == "fp8":  # FineGrainedFP8Config takes `dequantize` from transformers 5
        return (machine.release_of("transformers") or (5,)) >= (5,) and techniques_of(job, machine, model).dequantizes
    return method == "mxfp4" and techniques_of(job, machine, model).dequantizes
