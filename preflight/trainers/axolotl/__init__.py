"""axolotl: its config, as its utils/schemas and utils/config read it in 0.18."""

from __future__ import annotations

from preflight.job.formats.accelerate import LAUNCH_KEYS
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
from preflight.job.formats.reading import Reading, plain_word
from preflight.job.formats.sharding import SPLIT_KEYS
from preflight.job.record import ALL_LINEAR
from preflight.job.training_arguments import TrainingArguments
from preflight.job.values import number_in
from preflight.tasks import DEFAULT_TASK, task_of_model_class
from preflight.trainers.spec import Config, NoChatTemplate, Trainer
from preflight.trainers.training_arguments import read_fsdp_if_set, write_halves, write_load_in

_NAME = "axolotl"
# Scripts after alpaca-lora have `base_model` and `micro_batch_size` too, but none of these.
_OWN_KEYS = ("sequence_len", "sample_packing", "lora_target_linear", "dataset_prepared_path", "pretraining_dataset")
_WITH_BASE_MODEL = ("adapter", "datasets", "plugins")
_TASK_BY_RL = {
    **dict.fromkeys(("dpo", "ipo"), "dpo"),
    **dict.fromkeys(("grpo", "gdpo"), "grpo"),
    "kto": "kto",
    "orpo": "orpo",
    **dict.fromkeys(("simpo", "ebft"), "other"),
    "false": None,
}
_LIGER_PLUGIN = "axolotl.integrations.liger.LigerPlugin"
_HARMLESS_PLUGINS = ("LigerPlugin", "SwanLabPlugin", "LMEvalPlugin")
_OWN_TEMPLATE = "tokenizer_default"


def _is_its_config(config: Config) -> bool:
    if "model_name_or_path" in config:
        return False
    return any(key in config for key in (*_OWN_KEYS, *(_WITH_BASE_MODEL if "base_model" in config else ())))


def _read_adapter(reading: Reading, key: str) -> None:
    if reading.word(key) in ("lora", "qlora"):
        reading.decide("method", "lora", key)
    elif reading.is_set(key):
        reading.other_method(plain_word(reading.get(key)), key)
    elif "base_model" in reading.config:  # a whole config, and not a few flags
        reading.default("method", "full", _NAME, key)


def _read_precision(reading: Reading, key: str) -> None:
    """Read the mixed precision and the dtypes. `bf16: auto` is the default, and is left to the card."""
    bf16 = None if reading.word(key) == "auto" else reading.switch(key)
    if bf16:
        reading.decide("mixed_precision", "bf16", key)
    elif reading.switch("fp16"):
        reading.decide("mixed_precision", "fp16", "fp16")
    elif bf16 is False:
        reading.decide("mixed_precision", "no", key)
        for name, dtype in (("load_in_8bit", "fp16"), ("float16", "fp16"), ("bfloat16", "bf16")):
            if reading.switch(name):
                reading.decide("dtype", dtype, name)
                reading.decide("compute_dtype", dtype, name)


def _read_plugins(reading: Reading, key: str) -> None:
    given = reading.get(key) or []
    plugins = [str(plugin).rpartition(".")[2] for plugin in (given if isinstance(given, list) else [given])]
    if "LigerPlugin" in plugins and reading.switch("liger_fused_linear_cross_entropy"):
        reading.decide("loss", "liger", "liger_fused_linear_cross_entropy")
    elif "CutCrossEntropyPlugin" in plugins and reading.switch("cut_cross_entropy") is not False:
        reading.decide("loss", "chunked", key)  # like the chunked loss, it never holds all logits
        reading.leave_out(key, "Cut Cross Entropy, for which a chunked loss stands in", only_saves=True)
    elif reading.is_set("chunked_cross_entropy"):
        reading.leave_out("chunked_cross_entropy", "its chunked upcast of the logits", only_saves=True)
    for plugin in plugins:
        if plugin == "SpectrumPlugin":
            reading.leave_out(key, "the parameters that Spectrum freezes", only_saves=True)
        elif plugin not in (*_HARMLESS_PLUGINS, "CutCrossEntropyPlugin"):
            reading.leave_out(key, f"the plugin {plain_word(plugin)}")


def _read_batches(reading: Reading, key: str) -> None:
    micro, total = reading.value("batch_size", 1), number_in(reading.get(key))
    if "grad_accum" not in reading.layer and micro <= total <= micro * 2**16:
        reading.decide("grad_accum", int(total // micro), key)
    reading.train_args["per_device_train_batch_size"] = micro  # DeepSpeed's config is compared with it


def _read_evaluation(reading: Reading, key: str) -> None:
    if reading.exceeds("val_set_size", 0) or reading.is_set("test_datasets"):
        reading.take("eval_batch_size", key)
        reading.default("eval_batch_size", reading.value("batch_size", 1), _NAME, key)


def _read_checkpointing(reading: Reading, key: str) -> None:
    if reading.word(key) in ("offload", "offload_disk", "unsloth"):
        reading.decide("gradient_checkpointing", True, key)
        reading.leave_out(key, "activation offloading", only_saves=True)
    else:
        reading.require("gradient_checkpointing", key)


def _read_processor(reading: Reading, key: str) -> None:
    """Record that the job has media if it names a processor. Only then does axolotl batch images or audio."""
    if reading.is_set(key):
        reading.decide("images", True, key)


def _read_model_class(reading: Reading, key: str) -> None:
    task = task_of_model_class(str(reading.get(key)))
    if task not in (None, DEFAULT_TASK):
        reading.decide("objective", task, key)


def _dtype(situation: Situation) -> str:
    precision: str = situation.said.get("mixed_precision", situation.card_half)
    return "fp32" if precision == "no" else precision


def _write_quant(quant: str) -> Written:
    return {"adapter": "qlora" if quant == "4bit" else "lora", **write_load_in(quant)}


def _write_targets(names: tuple[str, ...]) -> Written:
    return {"lora_target_linear": True} if names == (ALL_LINEAR,) else {"lora_target_modules": names}


def _write_loss(loss: str) -> Written:
    return {"plugins": (_LIGER_PLUGIN,), "liger_fused_linear_cross_entropy": loss == "liger"}


def _adjust_arguments(config: Config, arguments: TrainingArguments) -> TrainingArguments:
    datasets = config.get("datasets")
    listed = datasets if isinstance(datasets, list) and not config.get("chat_template_jinja") else []
    chats = [each for each in listed if isinstance(each, dict) and each.get("type") == "chat_template"]
    templates = [each.get("chat_template") or config.get("chat_template") or _OWN_TEMPLATE for each in chats]
    return arguments._replace(adds_tokens=True, uses_own_template="always" if _OWN_TEMPLATE in templates else "never")


KEYS = (
    alias("base_model", "model"),
    alias("lora_model_dir", "adapter"),
    alias("output_dir", "output_dir"),
    alias("trust_remote_code", "trust_remote_code"),
    plain("micro_batch_size", "batch_size", 1, strict=True),
    plain("gradient_accumulation_steps", "grad_accum", 1, library="transformers", strict=True),
    Key("batch_size", "grad_accum", _read_batches),
    plain("eval_batch_size", "eval_batch_size")._replace(read=_read_evaluation),
    plain("sequence_len", "seq_len", 512),
    Key(
        "adapter",
        "method",
        _read_adapter,
        lambda method: {"adapter": "lora" if method == "lora" else None},
        lambda situation: None if situation.wants_adapters else "full",
    ),
    switch("load_in_8bit", "quant", "8bit"),
    switch("load_in_4bit", "quant", "4bit")._replace(write=_write_quant, default="none"),
    plain("lora_r", "lora_rank"),
    alias("lora_dropout", "lora_dropout"),
    plain("lora_target_modules", "lora_targets")._replace(write=_write_targets),
    switch("lora_target_linear", "lora_targets", (ALL_LINEAR,)),
    alias("lora_modules_to_save", "modules_to_save"),
    alias("peft_use_dora", "dora"),
    plain("optimizer", "optim", "adamw_torch_fused"),
    switch("eager_attention", "attn", "eager"),
    switch("sdp_attention", "attn", "sdpa"),
    switch("flex_attention", "attn", "flex_attention"),
    switch("flash_attention", "attn", "flash_attention_2"),
    plain("attn_implementation", "attn"),
    alias("bnb_config_kwargs.bnb_4bit_use_double_quant", "double_quant"),
    alias("bnb_config_kwargs.bnb_4bit_compute_dtype", "compute_dtype"),
    Key("bf16", "mixed_precision", _read_precision, write_halves, lambda situation: situation.card_half),
    implied("dtype", _dtype, "bf16"),
    implied("compute_dtype", _dtype, "bf16"),
    implied("double_quant", True),
    implied("kbit_upcast", False),  # it casts back to the training dtype whatever peft has cast to fp32
    Key("plugins", "loss", _read_plugins, _write_loss),
    plain("gradient_checkpointing", "gradient_checkpointing", False)._replace(read=_read_checkpointing),
    Key("fsdp", "strategy", read_fsdp_if_set),
    Key("fsdp_config", "strategy", read_fsdp_if_set),
    Key("model_type", "objective", _read_model_class),
    Key("type_of_model", "objective", _read_model_class),
    choice("rl", "objective", _TASK_BY_RL),
    switch("reward_model", "objective", "reward"),
    switch("process_reward_model", "objective", "reward"),
    switch("kd_trainer", "objective", "distill"),
    Key("processor_type", "images", _read_processor, default=False),
    *SPLIT_KEYS,
    *saves_memory("activation offloading", "activation_offloading"),
    *saves_memory("layer offloading", "layer_offloading", saves_from="loading"),
    *saves_memory("the frozen parameters", "unfrozen_parameters", "freeze_mm_modules"),
    *saves_memory("the limit to some layers", "peft_layers_to_transform"),
    *saves_memory("LISA", "lisa_n_layers"),
    *saves_memory("the tiled MLP", "tiled_mlp"),
    *saves_memory("the quantized experts", "quantize_moe_experts", saves_from="loading"),
    *saves_memory(
        "the fused LoRA kernels", "lora_mlp_kernel", "lora_qkv_kernel", "lora_o_kernel", "lora_embedding_kernel"
    ),
    *saves_memory("Unsloth", "unsloth_lora_mlp", "unsloth_lora_qkv", "unsloth_cross_entropy_loss"),
    *saves_memory("the search for a smaller batch", "auto_find_batch_size"),
    *saves_memory("the saving of a reference model", "precompute_ref_log_probs", saves_from="loading"),
    *adds_memory("adapters on the experts' parameters", "lora_target_parameters"),
    *not_modelled("the ranks of single modules", "lora_rank_pattern", saves_from="training"),
    *adds_memory("the repeated layers", "peft_layer_replication"),
    *not_modelled("that quantization", "model_quantization_config", "gptq", "use_onebitllms"),
    *not_modelled("quantization-aware training", "qat"),
    *not_modelled("FP8 training", "fp8"),
    *not_modelled("diffusion training", "diffusion"),
    *not_modelled("Ray's workers", "use_ray"),
    *adds_memory("EAFT's loss", "use_eaft"),
    *not_modelled("that attention", "xformers_attention", "sage_attention", "s2_attention", saves_from="training"),
    *adds_memory("generation during evaluation", "do_causal_lm_eval", "do_bench_eval", "generate_samples"),
    *not_modelled("its changes to the model's config", "model_config", "overrides_of_model_config", "model_kwargs"),
    *not_modelled("that trainer class", "trainer_cls"),
    *not_modelled("checkpointing of only some operations", "selective_checkpointing", saves_from="training"),
    *map(Key, LAUNCH_KEYS),
    *read_elsewhere("""
        bfloat16 bnb_config_kwargs chat_template chat_template_jinja chunked_cross_entropy cut_cross_entropy datasets
        deepspeed float16 fp16 fsdp_version liger_fused_linear_cross_entropy nnodes nproc_per_node num_epochs
        pad_to_sequence_len pretraining_dataset sample_packing test_datasets tokenizer_config val_set_size
    """),
    # The options of a feature that has a row above, and that do nothing without it.
    *harmless("""
        bench_dataset bench_split center_rewards_coefficient chunked_cross_entropy_num_chunks cpo_alpha eaft_* ebft
        eval_causal_lm_metrics fp8_enable_fsdp_float8_all_gather generation_* heads_k_stride image_resize_algorithm
        image_size kd_* kto_* lisa_* num_generation_samples num_labels orpo_alpha peft_layers_pattern processor_kwargs
        quantization ray_* ring_attn_func role_boundaries simpo_gamma spectrum_* tiled_mlp_* trl vllm
    """),
    *harmless("""
        accelerate
        accelerator_config adam_beta1 adam_beta2 adam_beta3 adam_epsilon adam_epsilon2 added_tokens_overrides
        auto_resume_from_checkpoints base_model_config batch_flattening chat_template_kwargs cls_model_config comet_*
        cosine_constant_lr_ratio cosine_min_lr_ratio curriculum_sampling dataloader_* dataset_* ddp_* debug
        default_system_message dp_shard_size dpo_beta dpo_label_smoothing dpo_loss_type dpo_loss_weights
        dpo_use_weighting dynamic_checkpoint early_stopping_patience embedding_lr embedding_lr_scale
        embeddings_skip_upcast eot_tokens eval_max_new_tokens eval_sample_packing eval_steps eval_strategy
        eval_table_size evals_per_epoch evaluation_strategy excess_length_strategy fix_untrained_tokens
        flash_attn_cross_entropy flash_attn_fuse_mlp flash_attn_fuse_qkv flash_attn_rms_norm fsdp_final_state_dict_type
        fused_attn_kernel gc_collect_steps gc_steps gradient_checkpointing_kwargs gradio_* greater_is_better
        group_by_length hf_mlflow_log_artifacts hf_use_auth_token hub_model_id hub_revision hub_strategy include_tkps
        include_tokens_per_second is_falcon_derived_model is_llama_derived_model is_mistral_derived_model
        is_qwen_derived_model jagged_restart_* launcher learning_rate liger_* lm_eval_* load_best_model_at_end
        local_rank logging_steps lora_alpha lora_alpha_pattern lora_fan_in_fan_out lora_on_cpu loraplus_*
        loss_watchdog_* low_cpu_mem_usage lr_div_factor lr_groups lr_quadratic_warmup lr_scheduler
        lr_scheduler_kwargs max_grad_norm max_prompt_len max_steps mean_resizing_embeddings metric_for_best_model
        min_sample_len mlflow_* neftune_noise_alpha num_dataset_shards_to_save optim_args
        optim_target_modules otel_* pad_to_multiple_of peft peft_ensure_weight_tying peft_init_lora_weights
        peft_use_rslora pretrain_multipack_* pretraining_sample_concatenation profiler_steps profiler_steps_start
        push_dataset_to_hub qlora_sharded_model_loading reinit_weights relora relora_* remove_unused_columns
        resize_token_embeddings_to_32x resume_from_checkpoint revision_of_model rl_beta sample_packing_*
        save_first_step save_only_model save_safetensors save_steps save_strategy save_total_limit saves_per_epoch
        seed shrink_embeddings shuffle_before_merging_datasets shuffle_merged_datasets skip_prepare_dataset
        special_tokens streaming streaming_multipack_buffer_size strict swanlab_* tf32 tokenizer_legacy
        tokenizer_save_jinja_files tokenizer_type tokenizer_use_fast tokenizer_use_mistral_common tokens torch_compile
        torch_compile_* torch_empty_cache_steps trackio_* train_on_inputs use_comet use_mlflow
        use_otel_metrics use_swanlab use_tensorboard use_trackio use_wandb wandb_* warmup_ratio warmup_steps
        weight_decay
    """),
)

SPEC = Trainer(
    "Axolotl",
    "axolotl",
    KEYS,
    is_its_config=_is_its_config,
    rules=("preflight.trainers.axolotl.parser",),
    commands={"axolotl train": None},
    other_spellings={"axolotl.cli.train": "axolotl train"},
    override_form="--some-key value",
    needs=("trl", "datasets"),
    takes_training_arguments=False,
    adjust_arguments=_adjust_arguments,
    default_epochs=1,
    chooses_bf16=True,
    loads_straight_to_gpu=True,
    sets_pad_token=True,
    no_chat_template=NoChatTemplate("error", "axolotl would stop", "Name one, as in chat_template: chatml."),
    cuts_rows=True,
    saves_at_the_end=True,
    is_modelled=False,
)
