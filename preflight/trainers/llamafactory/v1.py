"""The keys of LLaMA-Factory's v1 engine, which has no TrainingArguments. Its jobs are read, and are not modelled."""

from __future__ import annotations

from preflight.job.formats.keys import Key
from preflight.job.formats.reading import Reading
from preflight.job.record import ALL_LINEAR
from preflight.job.settings import AUTO
from preflight.trainers.spec import Config

_TELLING_KEYS = ("model_class", "dist_config", "sample_backend", "kernel_config")
_OWN_KEYS = (
    *_TELLING_KEYS,
    *("batching_strategy", "batching_workers", "cp_mode", "cp_size", "custom_chat_template", "dist_timeout", "dp_size"),
    *("enable_activation_checkpointing", "global_batch_size", "init_config", "lr_scheduler_config", "micro_batch_size"),
    *("model", "mp_replicate_size", "mp_shard_size", "optim_config", "peft_config", "quant_config", "save_ckpt_as_hf"),
    *("save_epochs", "train_dataset"),
)
_SETTING_BY_KEY = {
    "model": "model",
    "micro_batch_size": "batch_size",
    "enable_activation_checkpointing": "gradient_checkpointing",
    "peft_config.r": "lora_rank",
    "peft_config.lora_dropout": "lora_dropout",
    "peft_config.target_modules": "lora_targets",
    "quant_config.quantization_bit": "quant",
}


def key_in(config: Config) -> str:
    """Return the key that shows a config to be for the v1 engine, or ""."""
    has_plugin = "model" in config and isinstance(config.get("peft_config"), dict) and "name" in config["peft_config"]
    has_data = {"model", "train_dataset", "cutoff_len"}.issubset(config)
    otherwise = "peft_config" if has_plugin else "train_dataset" if has_data else ""
    return next((key for key in _TELLING_KEYS if key in config), otherwise)


def _read(reading: Reading, _: str) -> None:
    engine_key = key_in(reading.config)
    if not engine_key:
        reading.note_unknown(key for key in _OWN_KEYS if key in reading.keys)
        return
    for key, setting in _SETTING_BY_KEY.items():
        reading.take(setting, key)
    if reading.word("peft_config.target_modules") == "all":
        reading.decide("lora_targets", (ALL_LINEAR,), "peft_config.target_modules")
    reading.default("batch_size", 1, "llamafactory", "micro_batch_size")
    reading.default("mixed_precision", "bf16", "llamafactory", "bf16")
    reading.default("dtype", AUTO, "llamafactory", "model")
    _read_method(reading)
    if reading.word("dist_config.name").startswith("fsdp"):
        reading.decide("strategy", "fsdp", "dist_config")
    if preference_key := next((key for key in reading.keys if key.startswith("pref_")), None):
        reading.decide("objective", "dpo", preference_key)
    reading.leave_out(engine_key, "LLaMA-Factory's v1 engine")
    reading.train_args = {}


def _read_method(reading: Reading) -> None:
    name = reading.word("peft_config.name")
    if reading.is_set("peft_config.export_dir"):
        reading.decide("method", "inference", "peft_config.export_dir")
    elif name == "freeze":
        reading.other_method("freeze tuning", "peft_config", stand_in="full")
    else:
        reading.decide("method", "lora" if name == "lora" else "full", "peft_config")


KEYS = (Key("", read=_read), *map(Key, _OWN_KEYS))
