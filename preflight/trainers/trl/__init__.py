"""TRL: TrainingArguments, with the keys of ModelConfig and of SFTConfig or DPOConfig.

The versions in the defaults were read from the releases on each side of the change.
"""

from __future__ import annotations

from preflight.job.formats.accelerate import LAUNCH_KEYS, read_processes
from preflight.job.formats.arguments import is_on
from preflight.job.formats.keys import (
    Key,
    Situation,
    adds_memory,
    alias,
    harmless,
    implied,
    plain,
    preferred,
    read_elsewhere,
    saves_memory,
    unknown_keys,
)
from preflight.job.formats.loading import FROM_PRETRAINED_KEYS
from preflight.job.formats.reading import Reading
from preflight.job.layer import Decision, Layer
from preflight.job.record import Origin
from preflight.job.settings import AUTO
from preflight.job.training_arguments import TrainingArguments
from preflight.trainers import transformers
from preflight.trainers.spec import Config, NoChatTemplate, Trainer
from preflight.trainers.training_arguments import write_load_in

_OWN_KEYS = """
    assistant_only_loss completion_only_loss dataset_kwargs dataset_mixer dataset_mixture dataset_num_proc
    dataset_test_split dataset_text_field dataset_train_split lora_task_type model_init_kwargs num_generations packing
    padding_free use_bnb_nested_quant
"""
# transformers' example scripts take `dataset_name` too, along with some of these.
_EXAMPLE_SCRIPT_KEYS = ("do_train", "block_size", "dataset_config_name", "max_source_length", "task_name")
# Keys that only one task's config has, or that DPO shares with those above it.
_TASK_KEYS = {
    "grpo": ("num_generations", "reward_funcs", "use_vllm"),
    "ppo": ("num_ppo_epochs", "reward_model_path"),
    "kto": ("desirable_weight", "undesirable_weight"),
    "distill": ("teacher_model_name_or_path",),
    "reward": ("center_rewards_coefficient",),
    "dpo": ("beta", "max_prompt_length", "precompute_ref_log_probs", "rpo_alpha"),
}
_CLASSES = {
    "SFTTrainer": "sft",
    "DPOTrainer": "dpo",
    "KTOTrainer": "kto",
    "ORPOTrainer": "orpo",
    "RewardTrainer": "reward",
    "GRPOTrainer": "grpo",
    "PPOTrainer": "ppo",
    **dict.fromkeys(("GKDTrainer", "GOLDTrainer", "DistillationTrainer", "MiniLLMTrainer"), "distill"),
}
# The accelerate configs that come with it.
_PRESETS = {
    "single_gpu": {"num_processes": "1"},
    "multi_gpu": {"multi_gpu": "", "num_processes": "8"},
    **{f"zero{n}": {"use_deepspeed": "", "zero_stage": str(n), "num_processes": "8"} for n in (1, 2, 3)},
    **{f"fsdp{n}": {"use_fsdp": "", "fsdp_version": str(n), "num_processes": "8"} for n in (1, 2)},
}


def _is_its_config(config: Config) -> bool:
    if any(key in config for key in _OWN_KEYS.split()):
        return True
    names_data = "dataset_name" in config or isinstance(config.get("datasets"), list)
    return names_data and "model_name_or_path" in config and not any(key in config for key in _EXAMPLE_SCRIPT_KEYS)


def _read_task(reading: Reading, _: str) -> None:
    for task, keys in _TASK_KEYS.items():
        key = next((key for key in keys if reading.get(key) is not None), None)
        if key:
            reading.decide("objective", task, key)
            return


def _read_length(reading: Reading, key: str) -> None:
    if key in reading.config and reading.get(key) is None:
        reading.leave_out(key, "rows longer than the default, which are no longer cut")


def _read_loading_options(reading: Reading, key: str) -> None:
    options = reading.get(key)
    unknown = unknown_keys(FROM_PRETRAINED_KEYS, options) if isinstance(options, dict) else []
    reading.note_unknown(f"{key}.{option}" for option in unknown)


def _dtype(situation: Situation) -> str | None:
    if situation.at_least("trl", 0, 27):
        return "fp32"
    return AUTO if situation.at_least("trl", 0, 26) else None


def _compute_dtype(situation: Situation) -> str | None:
    dtype: str | None = situation.said.get("dtype")
    return dtype if dtype in ("fp16", "bf16") else None


def _overrule(situation: Situation) -> Layer:
    """Return the settings that TRL has whatever was asked. From 1.15 it never holds all logits."""
    if situation.at_least("trl", 1, 15) and situation.said.get("loss") == "full":
        return {"loss": Decision("chunked", Origin("library", "trl", "loss_type"))}
    return {}


def _adjust_arguments(config: Config, arguments: TrainingArguments) -> TrainingArguments:
    if arguments.names_chat_template:
        return arguments
    return arguments._replace(uses_own_template="always" if is_on(config, "assistant_only_loss") else "for chats")


KEYS = (
    *transformers.KEYS,
    Key(
        "use_peft",
        "method",
        write=lambda method: {"use_peft": method == "lora"},
        default=lambda situation: None if situation.wants_adapters else "full",
    ),
    Key("load_in_4bit", "quant", write=write_load_in, default="none"),
    preferred("dtype", "dtype", _dtype),
    implied("compute_dtype", _compute_dtype, "dtype"),
    Key("", "kbit_upcast", default=lambda situation: False if situation.at_least("trl", 0, 26) else None),
    preferred("use_bnb_nested_quant", "double_quant"),
    plain("max_length", "seq_len", 1024)._replace(read=_read_length),
    preferred("lora_r", "lora_rank", 16),
    Key("lora_dropout", "lora_dropout", default=0.05),
    preferred("lora_target_modules", "lora_targets"),
    preferred("attn_implementation", "attn"),
    Key("bf16", "mixed_precision", default=lambda situation: "bf16" if situation.at_least("trl", 0, 19) else None),
    Key("gradient_checkpointing", "gradient_checkpointing", default=lambda situation: situation.at_least("trl", 0, 22)),
    Key("loss_type", "loss", default=lambda situation: "chunked" if situation.at_least("trl", 1, 7) else None),
    Key("model_init_kwargs", read=_read_loading_options),
    alias("model_init_kwargs.torch_dtype", "dtype"),
    alias("model_init_kwargs.dtype", "dtype"),
    alias("model_init_kwargs.attn_implementation", "attn"),
    Key("num_processes", "gpus", read_processes, is_plain=True),  # its commands hand these on to accelerate
    Key("", "objective", _read_task),
    *saves_memory(
        "the saving of a reference model", "precompute_ref_log_probs", "reference_free", saves_from="loading"
    ),
    *saves_memory("Liger's DPO loss", "use_liger_loss"),
    *adds_memory("adapters on the experts' parameters", "lora_target_parameters"),
    *adds_memory("that reference model", "force_use_ref_model", "ref_adapter_name", "ref_model_init_kwargs"),
    *adds_memory("generation during evaluation", "generate_during_eval"),
    *(Key(name) for names in _TASK_KEYS.values() for name in names),
    *map(Key, LAUNCH_KEYS),
    *read_elsewhere("accelerate_config config nnodes nproc_per_node"),
    *harmless("""
        base_model_attribute_name chars_per_token chat_template completion_only_loss
        dataset_batch_size dataset_kwargs dataset_mixer dataset_mixture dataset_num_proc dataset_splits
        dataset_streaming dataset_test_name dataset_test_split dataset_train_name dataset_train_split disable_dropout
        discopop_tau eval_packing f_alpha_divergence_coef f_divergence_type gradient_checkpointing_use_reentrant
        ignore_bias_buffers is_encoder_decoder label_pad_token_id label_smoothing ld_alpha lora_task_type loss_weights
        max_completion_length model_adapter_name num_of_sequences packing_strategy pad_to_multiple_of padding_free
        padding_value precompute_ref_batch_size ref_model_mixup_alpha ref_model_sync_steps router_aux_loss_coef
        shuffle_dataset sync_ref_model test_split_size tools truncation_mode use_logits_to_keep
        use_num_logits_to_keep use_weighting
    """),
)

SPEC = Trainer(
    "TRL",
    "trl",
    KEYS,
    is_its_config=_is_its_config,
    commands={"trl sft": "sft", "trl dpo": "dpo"},
    other_spellings={"trl.scripts.sft": "trl sft", "trl.scripts.dpo": "trl dpo"},
    classes=_CLASSES,
    script_helpers="preflight.trainers.trl.script",
    launcher_presets=_PRESETS,
    needs=("trl", "datasets"),
    argument_classes={"sft": ("trl", "sft_arguments"), "dpo": ("trl", "dpo_arguments")},
    script_arguments=("trl", "script_arguments"),
    adjust_arguments=_adjust_arguments,
    overrule=_overrule,
    default_logging_steps=None,
    chooses_bf16=True,
    asks_to_trust_code=False,
    prepares_adapters=True,
    sets_pad_token=True,
    no_chat_template=NoChatTemplate("warning", "TRL needs one for conversations"),
    needs_known_layout=True,
    vision="preflight.trainers.trl.vision",
    cuts_rows=True,
    saves_at_the_end=True,
    stand_in_class="SFTTrainer",
)
