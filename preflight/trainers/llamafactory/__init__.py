"""LLaMA-Factory: TrainingArguments and keys of its own, as its hparams/ read them in 0.9.6."""

from __future__ import annotations

import os

from preflight.base.files import read_json_object
from preflight.base.findings import Skip
from preflight.job.formats.datasets import Datasets, find_named
from preflight.job.formats.keys import (
    Key,
    Situation,
    Written,
    adds_memory,
    alias,
    choice,
    harmless,
    implied,
    not_modelled,
    plain,
    read_elsewhere,
    saves_memory,
    switch,
)
from preflight.job.formats.reading import Reading
from preflight.job.record import ALL_LINEAR, Origin
from preflight.job.settings import AUTO
from preflight.job.training_arguments import TrainingArguments
from preflight.trainers import training_arguments
from preflight.trainers.spec import Config, NoChatTemplate, Trainer

_NAME = "llamafactory"
_INDEX = "dataset_info.json"
_OWN_KEYS = ("finetuning_type", "plot_loss", "disable_gradient_checkpointing", "infer_backend", "export_dir")
_V1_KEYS = ("model_class", "dist_config", "sample_backend", "kernel_config")
_V1_SETTINGS = {
    "model": "model",
    "micro_batch_size": "batch_size",
    "peft_config.r": "lora_rank",
    "peft_config.target_modules": "lora_targets",
}
_TASK_BY_STAGE = {"sft": "sft", "pt": "sft", "rm": "reward", "ppo": "ppo", "dpo": "dpo", "kto": "kto"}
_TASK_BY_PREFERENCE_LOSS = {"orpo": "orpo", "simpo": "other"}
_ATTENTION = {
    **dict.fromkeys(("fa2", "true"), "flash_attention_2"),  # it was a switch before 0.7
    "fa3": "flash_attention_3",
    "sdpa": "sdpa",
    "disabled": "eager",
    **dict.fromkeys(("auto", "false", "off")),
}
_MEDIA_COLUMNS = {"images", "videos", "audios"}


def _is_its_config(config: Config) -> bool:
    if any(key in config for key in (*_OWN_KEYS, *_V1_KEYS)) or str(config.get("stage")) in _TASK_BY_STAGE:
        return True
    return "template" in config and "model_name_or_path" in config


def _datasets(reading: Reading, folder: str) -> Datasets:
    """Yield the job's dataset files. `dataset` holds names, which dataset_info.json maps to files."""
    tokenized = reading.get("tokenized_path")
    if isinstance(tokenized, str) and find_named(tokenized, folder):
        yield "tokenized_path", tokenized
        return
    given = reading.get("dataset")
    if given is None:
        return
    names = [str(name).strip() for name in (given if isinstance(given, list) else str(given).split(","))]
    index_path = find_named(os.path.join(str(reading.get("dataset_dir") or "data"), _INDEX), folder)
    if index_path is None:
        reading.skipped.append(Skip("data", f"the {_INDEX} for {reading.place('dataset')} is not here"))
        return
    index = read_json_object(index_path)
    entries = [entry for entry in map(index.get, names) if isinstance(entry, dict)]
    if len(entries) == len(names):
        columns = [entry["columns"] for entry in entries if isinstance(entry.get("columns"), dict)]
        reading.decide("images", any(map(_MEDIA_COLUMNS.intersection, columns)), "dataset")
    for name in names:
        entry = index.get(name)
        if isinstance(entry, dict) and "file_name" in entry and not any(key.endswith("_url") for key in entry):
            yield "dataset", os.path.join(os.path.dirname(index_path), str(entry["file_name"]))
        else:
            reason = "is on a hub" if entry else f"is not in {_INDEX}, and LLaMA-Factory stops at such a name"
            reading.skipped.append(Skip("data", f"{name[:80]!r} ({reading.place('dataset')}) {reason}"))


def _read_method(reading: Reading, key: str) -> None:
    if reading.word(key) == "freeze":
        reading.other_method("freeze tuning", key, stand_in="full")
    elif reading.word(key) == "oft":
        reading.other_method("OFT", key)
    else:
        reading.take("method", key)


def _read_inference(reading: Reading, key: str) -> None:
    if reading.is_set(key) and not reading.switch("do_train"):
        reading.decide("method", "inference", key)
        reading.take("batch_size", "per_device_eval_batch_size")
        reading.default("batch_size", 8 if key.startswith("do_") else 1, _NAME, key)


def _read_quantization(reading: Reading, key: str) -> None:
    if not reading.is_set(key):
        return
    if reading.word("quantization_method") in ("", "bnb", "bitsandbytes"):
        reading.take("quant", key)
    else:
        reading.leave_out("quantization_method", "that quantization")


def _read_preference_loss(reading: Reading, key: str) -> None:
    if reading.word("stage") == "dpo" and reading.word(key) in _TASK_BY_PREFERENCE_LOSS:
        reading.decide("objective", _TASK_BY_PREFERENCE_LOSS[reading.word(key)], key)


def _read_liger(reading: Reading, key: str) -> None:
    # The other stages need the logits, so Liger's fused loss stays off there.
    if reading.switch(key) and reading.word("stage") in ("", "pt", "sft"):
        reading.decide("loss", "liger", key)


def _read_checkpointing(reading: Reading, key: str) -> None:
    """Read gradient checkpointing. It is on unless disabled, so `gradient_checkpointing: false` changes nothing."""
    if not reading.switch("gradient_checkpointing"):
        reading.layer.pop("gradient_checkpointing", None)
    disabled = reading.switch(key)
    if disabled is not None and "gradient_checkpointing" not in reading.layer:
        reading.decide("gradient_checkpointing", not disabled, key)


def _read_engine(reading: Reading, key: str) -> None:
    if reading.word(key) not in ("", "huggingface"):
        reading.leave_out(key, "that engine")


def _read_v1(reading: Reading, _: str) -> None:
    if engine_key := next((key for key in _V1_KEYS if key in reading.config), None):
        for key, setting in _V1_SETTINGS.items():
            reading.take(setting, key)
        reading.decide("method", "lora" if reading.word("peft_config.name") == "lora" else "full", "peft_config")
        reading.leave_out(engine_key, "LLaMA-Factory's v1 engine")
        reading.train_args = {}  # it has no TrainingArguments


def _dtype(situation: Situation) -> str:
    """Return the default dtype. LLaMA-Factory casts whatever is trained to fp32, except under ZeRO-3."""
    return "fp32" if situation.said.get("method") == "full" and situation.said.get("strategy") != "zero3" else AUTO


def _computes_in(half: str) -> Key:
    return implied(
        "compute_dtype", lambda situation: half if situation.said.get("mixed_precision") == half else None, half
    )


def _write_targets(names: tuple[str, ...]) -> Written:
    return {"lora_target": "all" if names == (ALL_LINEAR,) else ",".join(names)}


def _adjust_arguments(config: Config, arguments: TrainingArguments) -> TrainingArguments:
    is_pretraining = config.get("stage") == "pt"
    if is_pretraining and config.get("packing") is None:
        arguments = arguments._replace(fills_rows=arguments.fills_rows or Origin("library", _NAME, "packing"))
    if config and not config.get("template") and not is_pretraining:
        arguments = arguments._replace(uses_own_template="always")
    return arguments


KEYS = (
    *training_arguments.KEYS,
    alias("model_name_or_path", "model"),
    alias("adapter_name_or_path", "adapter"),
    alias("trust_remote_code", "trust_remote_code"),
    plain("cutoff_len", "seq_len", 2048),
    plain("finetuning_type", "method", "lora")._replace(read=_read_method),
    *(Key(name, "method", _read_inference) for name in ("do_predict", "do_eval", "infer_backend", "export_dir")),
    plain("lora_rank", "lora_rank", 8),
    alias("lora_dropout", "lora_dropout", 0.0),
    plain("lora_target", "lora_targets", (ALL_LINEAR,))._replace(write=_write_targets, is_plain=False),
    alias("additional_target", "modules_to_save"),
    alias("use_dora", "dora"),
    Key(
        "quantization_bit",
        "quant",
        _read_quantization,
        lambda quant: {"quantization_bit": {"4bit": 4, "8bit": 8}.get(quant)},
        "none",
    ),
    plain("double_quantization", "double_quant", True),
    choice("stage", "objective", _TASK_BY_STAGE),
    Key("pref_loss", "objective", _read_preference_loss),
    Key("enable_liger_kernel", "loss", _read_liger, lambda loss: {"enable_liger_kernel": loss == "liger"}),
    switch("pure_bf16", "dtype", "bf16"),
    switch("pure_bf16", "compute_dtype", "bf16"),
    implied("dtype", _dtype),
    _computes_in("fp16"),
    _computes_in("bf16"),
    implied("kbit_upcast", False, "upcast_layernorm"),
    Key(
        "disable_gradient_checkpointing",
        "gradient_checkpointing",
        _read_checkpointing,
        lambda is_on: {"disable_gradient_checkpointing": not is_on},
        True,
    ),
    choice("flash_attn", "attn", _ATTENTION),
    Key("infer_backend", read=_read_engine),
    Key("", read=_read_v1),
    *saves_memory("Unsloth", "use_unsloth", saves_from="loading"),
    *saves_memory("activation offloading", "use_unsloth_gc"),
    *saves_memory("GaLore", "use_galore"),
    *saves_memory("APOLLO", "use_apollo"),
    *saves_memory("BAdam", "use_badam"),
    *saves_memory("Adam-mini", "use_adam_mini"),
    *saves_memory("Muon", "use_muon"),
    *saves_memory("mixture of depths", "mixture_of_depths"),
    *saves_memory("shifted sparse attention", "shift_attn"),
    *saves_memory("the frozen language model", "freeze_language_model", saves_from="loading"),
    *saves_memory("the limit to the added layers", "use_llama_pro", saves_from="loading"),
    *not_modelled("KTransformers", "use_kt"),
    *not_modelled("Megatron", "use_mca", "use_megatron_bridge", "use_distributed_optimizer"),
    *not_modelled("HyperParallel", "use_hyper_parallel"),
    *not_modelled("those kernels", "use_v1_kernels", saves_from="training"),
    *adds_memory("ASFT's reference model", "use_asft_loss"),
    *adds_memory("EAFT's loss", "use_eaft_loss"),
    *adds_memory("that reference model", "ref_model"),
    *not_modelled("FP8 training", "fp8"),
    *not_modelled("the export, which merges on the CPU by default", "export_dir"),
    *not_modelled("a quantized model across GPUs", "quantization_device_map"),
    *map(Key, _V1_KEYS),
    *read_elsewhere("""
        add_special_tokens add_tokens cache_dir dataset dataset_dir neat_packing packing quantization_method
        resize_vocab template tokenized_path
    """),
    # The options of a feature that has a row above, and that do nothing without it.
    *harmless("""
        apollo_* asft_alpha badam_* eaft_alpha export_* fp8_* freeze_extra_modules freeze_trainable_* galore_*
        hyper_parallel_* kt_* kto_* megatron_bridge_args module_dropout oft_* ppo_* ref_model_* reward_model* sglang_*
        simpo_gamma vllm_*
    """),
    # What these change is a gap already, once the data has images, video or audio.
    *harmless("""
        audio_sampling_rate crop_to_patches freeze_multi_modal_projector freeze_vision_tower image_do_pan_and_scan
        image_max_pixels image_min_pixels media_dir use_audio_in_video video_fps video_max_pixels video_maxlen
        video_min_pixels
    """),
    *harmless("""
        adapter_folder buffer_size compute_accuracy create_new_adapter data_shared_file_system default_system
        disable_shuffling do_sample dpo_label_smoothing early_stopping_steps enable_thinking enable_torch_profiler
        eval_dataset eval_num_beams eval_on_each_dataset hf_hub_token ignore_pad_token_for_loss
        include_effective_tokens_per_second infer_dtype init_special_tokens interleave_probs ld_alpha length_penalty
        lora_alpha loraplus_lr_embedding loraplus_lr_ratio low_cpu_mem_usage mask_history master_addr master_port
        max_length max_new_tokens max_samples mix_strategy model_revision moe_aux_loss_coef ms_hub_token
        new_special_tokens_config num_beams offload_folder om_hub_token overwrite_cache pissa_convert pissa_init
        pissa_iter plot_loss pref_bco_weight pref_beta pref_ftx preprocessing_batch_size preprocessing_num_workers
        preserve_thinking print_param_status profile_modules profiler_* quantization_type ray_* repetition_penalty
        rope_scaling skip_special_tokens split_special_tokens streaming swanlab_* temperature tool_format top_k top_p
        train_from_scratch train_on_prompt upcast_lmhead_output use_dft_loss use_fast_tokenizer use_kv_cache
        use_reentrant_gc use_rslora use_swanlab val_size
    """),
)

SPEC = Trainer(
    "LLaMA-Factory",
    "llamafactory",
    KEYS,
    is_its_config=_is_its_config,
    rules=("preflight.trainers.llamafactory.parser",),
    commands={"llamafactory-cli train": None},
    other_spellings={"llamafactory.cli": "llamafactory-cli", "lmf": "llamafactory-cli"},
    launcher="torchrun",
    variables=(
        *not_modelled("LLaMA-Factory's v1 engine", "USE_V1"),
        *not_modelled("Megatron", "USE_MCA", "USE_MEGATRON_BRIDGE"),
        *not_modelled("KTransformers", "USE_KT"),
        *not_modelled("Ray's workers", "USE_RAY"),
        *harmless("ALLOW_EXTRA_ARGS"),
    ),
    override_form="some_key=value",
    needs=("trl", "datasets"),
    skips_version_checks="DISABLE_VERSION_CHECK",
    datasets=_datasets,
    own_arguments=("overwrite_output_dir",),
    adjust_arguments=_adjust_arguments,
    loads_straight_to_gpu=True,
    asks_to_trust_code=False,
    does_without_flash_attn=True,
    sets_pad_token=True,
    resize_fix="Set resize_vocab: true",
    no_chat_template=NoChatTemplate(
        "warning", "LLaMA-Factory would join the turns with no markers", "Name one, as in template: default."
    ),
    cuts_rows=True,
    saves_at_the_end=True,
    is_modelled=False,
)
