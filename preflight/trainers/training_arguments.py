"""The keys of transformers' TrainingArguments, on which most trainers build.

The versions in the defaults were read from the releases on each side of the change.
"""

from __future__ import annotations

from preflight.job.formats.keys import (
    Key,
    Situation,
    Written,
    adds_memory,
    alias,
    harmless,
    not_modelled,
    plain,
    read_elsewhere,
    saves_memory,
    switch,
)
from preflight.job.formats.reading import Reading
from preflight.job.formats.sharding import SPLIT_KEYS, read_fsdp

_LIBRARY = "transformers"
_DEFAULT_EVAL_BATCH = 8


def default_optimizer(situation: Situation) -> str:
    if not situation.at_least("transformers", 4, 32):
        return "adamw_hf"
    is_fused = situation.at_least("transformers", 4, 54) and situation.at_least("torch", 2, 8)
    return "adamw_torch_fused" if is_fused else "adamw_torch"


def write_halves(precision: str) -> Written:
    return {"bf16": precision == "bf16", "fp16": precision == "fp16"}


def write_load_in(quant: str) -> Written:
    return {"load_in_4bit": quant == "4bit", "load_in_8bit": quant == "8bit"}


def read_fsdp_if_set(reading: Reading, key: str) -> None:
    if reading.is_set(key):
        read_fsdp(reading, key)


def _read_precision(reading: Reading, key: str) -> None:
    fp16, bf16 = reading.switch("fp16"), reading.switch("bf16")
    if fp16 and bf16:
        return  # transformers refuses the pair, which a rule reports
    if fp16:
        reading.decide("mixed_precision", "fp16", "fp16")
    elif bf16 is not None:  # `"fp16": false` alone decides nothing: TRL then turns bf16 on
        reading.decide("mixed_precision", "bf16" if bf16 else "no", "bf16")


def _read_evaluation(reading: Reading, key: str) -> None:
    strategy = reading.word("eval_strategy") or reading.word("evaluation_strategy")
    if strategy not in ("steps", "epoch") and not reading.switch("do_eval"):
        reading.layer.pop("eval_batch_size", None)
        return
    if "eval_batch_size" not in reading.layer and reading.exceeds(key, 0):
        reading.take("eval_batch_size", key)
    reading.default("eval_batch_size", _DEFAULT_EVAL_BATCH, _LIBRARY, key)
    if reading.is_set("predict_with_generate") and (strategy in ("steps", "epoch") or reading.is_set("do_train")):
        reading.leave_out("predict_with_generate", "generation during evaluation", saves_from="never")


KEYS = (
    plain("per_device_train_batch_size", "batch_size", 8, library=_LIBRARY, strict=True),
    plain("gradient_accumulation_steps", "grad_accum", 1, library=_LIBRARY, strict=True),
    plain("gradient_checkpointing", "gradient_checkpointing", False, library=_LIBRARY, strict=True),
    Key("bf16", "mixed_precision", _read_precision, write_halves, "no", _LIBRARY),
    plain("optim", "optim", default_optimizer, library=_LIBRARY),
    alias("output_dir", "output_dir"),
    switch("use_liger_kernel", "loss", "liger")._replace(write=lambda loss: {"use_liger_kernel": loss == "liger"}),
    Key("fsdp", "strategy", read_fsdp_if_set),
    plain("per_device_eval_batch_size", "eval_batch_size")._replace(read=_read_evaluation),
    *SPLIT_KEYS,
    *saves_memory("the search for a smaller batch", "auto_find_batch_size"),
    *saves_memory("its own kind of checkpointing", "activation_checkpointing"),
    *saves_memory("Adafactor in place of the optimizer", "adafactor"),
    *not_modelled("training on the CPU", "use_cpu", "no_cuda", "use_ipex"),
    *not_modelled("training on that device", "use_mps_device", "tpu_num_cores"),
    *adds_memory("label smoothing, which copies the logits", "label_smoothing_factor"),
    *not_modelled("that batch size", "per_gpu_train_batch_size", "per_gpu_eval_batch_size", saves_from="training"),
    *not_modelled("that kind of parallelism", "sharded_ddp", "mp_parameters"),
    *read_elsewhere("""
        deepspeed do_eval do_train eval_strategy evaluation_strategy fp16 fsdp_config parallelism_config
        predict_with_generate
    """),
    *harmless("""
        accelerator_config activation_checkpointing_kwargs adam_beta1 adam_beta2 adam_epsilon
        average_tokens_across_devices batch_eval_metrics bf16_full_eval data_seed dataloader_drop_last
        dataloader_in_order dataloader_multiprocessing_context dataloader_num_workers dataloader_persistent_workers
        dataloader_pin_memory dataloader_prefetch_factor ddp_backend ddp_broadcast_buffers ddp_bucket_cap_mb
        ddp_find_unused_parameters ddp_static_graph ddp_timeout debug disable_tqdm dispatch_batches do_predict
        enable_jit_checkpoint eval_accumulation_steps eval_delay eval_do_concat_batches eval_on_start eval_steps
        eval_use_gather_object fp16_backend fp16_full_eval fp16_opt_level fsdp_min_num_params
        fsdp_transformer_layer_cls_to_wrap full_determinism generation_config generation_max_length
        generation_num_beams gradient_checkpointing_kwargs greater_is_better group_by_length half_precision_backend
        hub_always_push hub_model_id hub_private_repo hub_revision hub_strategy hub_token ignore_data_skip
        include_for_metrics include_inputs_for_metrics include_num_input_tokens_seen include_tokens_per_second
        jit_mode_eval label_names learning_rate length_column_name liger_kernel_config load_best_model_at_end
        local_rank log_level log_level_replica log_on_each_node logging_dir logging_first_step logging_nan_inf_filter
        logging_steps logging_strategy lr_scheduler_kwargs lr_scheduler_type max_grad_norm max_steps
        metric_for_best_model neftune_noise_alpha num_train_epochs optim_args optim_target_modules
        overwrite_output_dir past_index prediction_loss_only project push_to_hub push_to_hub_model_id
        push_to_hub_organization push_to_hub_token ray_scope remove_unused_columns report_to
        restore_callback_states_from_checkpoint resume_from_checkpoint run_name save_on_each_node save_only_model
        save_safetensors save_steps save_strategy save_total_limit seed skip_memory_metrics sortish_sampler
        split_batches tf32 torch_compile torch_compile_backend torch_compile_mode torch_empty_cache_steps torchdynamo
        tpu_metrics_debug trackio_bucket_id trackio_space_id trackio_static_space_id train_sampling_strategy
        use_cache use_legacy_prediction_loop warmup_ratio warmup_steps weight_decay xpu_backend
    """),
)
