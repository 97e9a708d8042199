"""A machine, a model and a job together: what a matrix entry is matched against."""

from __future__ import annotations

from typing import Literal, NamedTuple

from preflight.base.libraries import libraries_with
from preflight.job.record import Job
from preflight.job.settings import LORA_SETTINGS
from preflight.machine.record import Gpu, Machine
from preflight.machine.visible import visible_gpus
from preflight.matrix.ranges import in_range
from preflight.model.record import Model

Need = Literal["certain", "guessed", "none"]


class Setup(NamedTuple):
    machine: Machine
    model: Model | None
    job: Job

    @property
    def visible(self) -> tuple[Gpu, ...] | None:
        """The NVIDIA cards that CUDA would see."""
        gpus = visible_gpus(self.machine)
        return None if gpus is None else tuple(gpu for gpu in gpus if gpu.vendor == "nvidia")

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        """The cards that the job would use, as far as they are known."""
        return (self.visible or ())[: self.job.gpus]

    @property
    def oldest_gpu(self) -> Gpu | None:
        known = [gpu for gpu in self.gpus if gpu.compute_capability]
        return min(known, key=lambda gpu: gpu.compute_capability or (0, 0), default=None)

    @property
    def torch_cuda(self) -> tuple[int, int] | None:
        build = self.machine.torch_build
        return build.cuda if build and not self.machine.gpu_assumed else None

    @property
    def gives_lora_settings(self) -> bool:
        origins = (self.job.origins.get(setting) for setting in LORA_SETTINGS)
        return any(origin is not None and origin.is_given for origin in origins)

    @property
    def training_is_a_guess(self) -> bool:
        """Whether we only assume that the job trains.

        Naming a model asks about fine-tuning it. Without one, nothing says that there is a Trainer.
        """
        return self.model is None and self.job.is_assumed("method")

    def need_of(self, library: str) -> Need:
        """Whether the job can't run without this library."""
        job = self.job
        if library in ("torch", "transformers"):
            return "certain"
        if library == job.trainer_spec.package and library in libraries_with("framework"):
            # Only its own program has to be installed: a config may be for a script in a clone.
            return "certain" if job.invocation.program or library in job.trainer_spec.needs else "guessed"
        if library == "accelerate":
            return self._accelerate_need()
        if library == "peft":
            return self._peft_need()
        if library == "bitsandbytes":
            return "certain" if self._uses_bitsandbytes() else "none"
        needed = {
            **dict.fromkeys(job.trainer_spec.needs, True),
            "deepspeed": job.strategy in ("zero1", "zero2", "zero3"),
            "liger-kernel": job.trains and job.loss == "liger",
            "flash-attn": job.attn == "flash_attention_2" and not job.trainer_spec.does_without_flash_attn,
        }
        return "certain" if needed.get(library) else "none"

    def import_of(self, library: str) -> Need:
        """Whether the job imports this library if it is there, as the Trainer does with peft and datasets."""
        has_trainer = self.job.trains and not self.training_is_a_guess
        if library in ("peft", "datasets") and has_trainer:
            return "certain"
        if library == self.job.trainer_spec.package and self.need_of(library) != "none":
            return "certain"
        # accelerate imports an installed DeepSpeed to unwrap a model, which the Trainer asks of it from 4.41.
        if library == "deepspeed" and has_trainer and in_range(self.machine.release_of("transformers"), ">=4.41"):
            return "certain"
        return self.need_of(library)

    def _accelerate_need(self) -> Need:
        if self.job.quant != "none" or self.job.device_map:
            return "certain"
        if not self.job.trains or in_range(self.machine.release_of("transformers"), "<4.29"):
            return "none"  # the Trainer has been built on accelerate since 4.29
        return "guessed" if self.training_is_a_guess else "certain"

    def _peft_need(self) -> Need:
        job = self.job
        if job.method == "prefix" and self.model is not None and "chatglm-code" in self.model.traits:
            return "none"  # P-Tuning is built into this model's own code
        if job.method not in ("lora", "prefix"):
            return "none"
        only_adapters_can_train = job.quant != "none" and not self.training_is_a_guess
        is_given = not job.is_assumed("method") or self.gives_lora_settings
        return "certain" if is_given or only_adapters_can_train else "guessed"

    def _uses_bitsandbytes(self) -> bool:
        job = self.job
        checkpoint = self.model.quantization if self.model else None
        if checkpoint is not None and checkpoint.method == "bitsandbytes":
            return True
        if checkpoint is None and job.quant != "none":
            return True
        is_its_optimizer = any(mark in job.optim for mark in ("paged_", "_bnb", "8bit", "32bit", "ademamix"))
        return job.trains and is_its_optimizer and not job.optim.startswith("adamw_torch")
