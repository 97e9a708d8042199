"""verl's config as its rules see it: the command's overrides, over the defaults of the installed release."""

from __future__ import annotations

from typing import Any

from preflight.job.invocation import Refusal
from preflight.trainers.sizes import count_in
from preflight.trainers.start import Start, UnknownValueError
from preflight.trainers.verl.keys import (
    ACTOR,
    FSDP,
    OLD_SFT,
    PPO,
    RECIPE,
    SFT,
    SFT_ON_RAY,
    SFT_RECIPE,
    STOCK_CONFIGS,
    config_name,
)

SEQUENCE_PARALLEL = "ulysses_sequence_parallel_size"
MEGATRON_SIZES = ("tensor_model_parallel_size", "pipeline_model_parallel_size", "context_parallel_size")


class Config:
    def __init__(self, start: Start) -> None:
        self.start = start
        self.program = start.invocation.program
        self.is_ppo = self.program == PPO
        self.is_sft = self.program in (SFT, SFT_ON_RAY, OLD_SFT)
        self.name = config_name(start.invocation.values.get("config_name", "ppo_trainer"))
        is_named_later = "config_name" in (*start.invocation.unread, *start.invocation.optional)
        has_own_config = self.program in (RECIPE, SFT_RECIPE) or any("@" in key for key in start.invocation.keys)
        self.has_stock_defaults = self.name in STOCK_CONFIGS and not (has_own_config or is_named_later)

    def get(self, key: str, default: Any = None) -> Any:
        value = self.start.get(key)
        if "${" in str(value) or (key not in self.start.invocation.values and not self.has_stock_defaults):
            raise UnknownValueError(key)
        return default if value is None else value.strip("'\"") if isinstance(value, str) else value

    def count(self, key: str, default: int = 1) -> int:
        return count_in(self.get(key, default), key)

    def has_any(self, part: str) -> bool:
        """Return whether a key with this part in its name may be given."""
        invocation = self.start.invocation
        return invocation.is_open or any(part in key for key in (*invocation.keys, *invocation.optional))

    def since(self, *release: int) -> bool:
        return self.start.at_least("verl", *release)

    def doubt_of(self, release: str) -> str:
        """Return the guess that a rule of the newer releases rests on, where the version is unknown."""
        return "" if self.start.machine.release_of("verl") else f"verl is {release} or later"

    def conflict(self, message: str, fix: dict[str, Any], fails_if: str = "") -> Refusal:
        return Refusal("conflict", message, f"Set {self.start.setting(fix)}", fails_if=fails_if)

    @property
    def gpus(self) -> int:
        """Return the number of GPUs that train, over all nodes."""
        if self.is_sft and self.program != SFT_ON_RAY:
            return self.start.processes
        return self.count("trainer.n_gpus_per_node", 1 if self.is_sft else 8) * self.count("trainer.nnodes")

    @property
    def engine(self) -> str:
        if self.is_sft:
            return "fsdp" if self.program == OLD_SFT else str(self.get("engine", "fsdp"))
        named = self.start.get(f"{ACTOR}.strategy") or self.get("model_engine", STOCK_CONFIGS.get(self.name))
        return "fsdp" if named in (*FSDP, "dp") else str(named)

    @property
    def has_old_workers(self) -> bool:
        """Return whether the workers that 0.8 removed run the job. They pad every row to the full length."""
        return not self.since(0, 8) and self.get("trainer.use_legacy_worker_impl") != "disable"

    @property
    def has_critic(self) -> bool:
        return bool(self.get("critic.enable", self.get("algorithm.adv_estimator", "gae") == "gae"))

    @property
    def has_reference(self) -> bool:
        return bool(self.get(f"{ACTOR}.use_kl_loss") or self.get("algorithm.use_kl_in_reward") or not self.since(0, 4))

    @property
    def is_dynamic(self) -> bool:
        return bool(self.get(f"{ACTOR}.use_dynamic_bsz"))

    @property
    def sequence_key(self) -> str:
        """Return the key that says over how many GPUs FSDP splits each row."""
        if self.is_sft:
            return SEQUENCE_PARALLEL if self.program == OLD_SFT else f"engine.{SEQUENCE_PARALLEL}"
        own = f"{ACTOR}.{SEQUENCE_PARALLEL}"
        return own if self.count(own) > 1 or self.has_old_workers else f"{ACTOR}.fsdp_config.{SEQUENCE_PARALLEL}"

    def megatron_key(self, name: str) -> str:
        return f"engine.{name}" if self.is_sft else f"{ACTOR}.megatron.{name}"

    @property
    def gpus_a_copy(self) -> int:
        """Return the number of GPUs that work on the same rows."""
        if self.engine == "fsdp":
            return self.count(self.sequence_key)
        if self.engine != "megatron" or self.has_any("dynamic_context_parallel"):
            raise UnknownValueError("engine")
        tensor, pipeline, context = (self.count(self.megatron_key(name)) for name in MEGATRON_SIZES)
        return tensor * pipeline * context

    @property
    def copies(self) -> int:
        """Return the data-parallel size. Where the GPUs don't divide, another rule says so."""
        if self.gpus % self.gpus_a_copy:
            raise UnknownValueError("gpus")
        return self.gpus // self.gpus_a_copy

    @property
    def gpus_a_row(self) -> int:
        """Return the number of GPUs that share one row's tokens."""
        return self.count(self.megatron_key("context_parallel_size")) if self.engine == "megatron" else self.gpus_a_copy

    @property
    def length(self) -> int:
        return self.count("data.max_prompt_length", 512) + self.count("data.max_response_length", 512)
