"""What axolotl's validators refuse of the batches, the schedule, the data, RL and the sharing between GPUs."""

from __future__ import annotations

from math import gcd
from typing import Iterator

from preflight.job.invocation import Refusal
from preflight.trainers.axolotl.conditions import FSDP, FSDP1, FSDP2, QUANTIZED, SEVERAL_GPUS, attention, fsdp_option
from preflight.trainers.axolotl.keys import UNSLOTH_KEYS
from preflight.trainers.constraints import (
    Condition,
    above,
    absent,
    fact,
    given,
    in_releases,
    needs_package,
    older,
    on,
    one_of,
    other_than,
    refuses,
    turned_off,
    unless,
    without,
)
from preflight.trainers.parsing.yaml_rules import noes_have_quotes
from preflight.trainers.start import Start
from preflight.trainers.training_rules import best_metric_is_computed, scheduler_has_its_options

_BATCH_KEYS = ("micro_batch_size", "gradient_accumulation_steps", "batch_size")
_EVALUATION_KEYS = ("eval_strategy", "evaluation_strategy")
_SPLIT_KEYS = ("tensor_parallel_size", "context_parallel_size", "dp_replicate_size", "dp_shard_size")
_BNB_8BIT = ("adamw_8bit", "adamw_bnb_8bit")
_FLASH_OPTIMIZERS = ("flash_adamw", "flash_adam", "flash_sgd", "flash_sgdw", "flash_lion")
# These are refused even where they are off.
_UNKNOWN_IN = {
    "dpo_use_logits_to_keep": (0, 15),
    "dpo_generate_during_eval": (0, 15),
    "dpo_norm_loss": (0, 16),
    "rpo_alpha": (0, 16),
}
_REMOVED_IN = {
    "max_packed_sequence_len": (),
    "s2_attention": (0, 17),
    "flash_attn_rms_norm": (0, 17),
    **dict.fromkeys(UNSLOTH_KEYS, (0, 17)),
}


def _count(start: Start, key: str) -> int:
    value = start.get(key)
    return len(value) if isinstance(value, list) else 0


def _batch_keys_agree(start: Start) -> Iterator[Refusal]:
    micro, steps, total = map(start.is_on, _BATCH_KEYS)
    is_enough = micro + steps + total > 1 or (not total and start.at_least("axolotl", 0, 19))
    if not is_enough and start.invocation.program:
        fix = f"Set {start.setting({key: 1 for key in _BATCH_KEYS[: 1 if total else 2] if not start.is_on(key)})}"
        yield Refusal("missing", f"Axolotl needs two of {', '.join(_BATCH_KEYS)}.", fix)


def _stops_at_a_save(start: Start) -> Iterator[Refusal]:
    if not start.is_on("early_stopping_patience"):
        return
    saves, evaluates = start.number("save_steps"), start.number("eval_steps")
    if not (saves and evaluates) or saves % evaluates:
        fix = f"Set {start.setting(dict.fromkeys(('eval_steps', 'save_steps'), start.get('eval_steps') or 100))}"
        yield Refusal("conflict", "early_stopping_patience needs eval_steps, and save_steps as a multiple of it.", fix)


def _generations_fill_the_batch(start: Start) -> Iterator[Refusal]:
    """Yield what axolotl refuses for one process from 0.17, and TRL for all processes before."""
    group = int(start.number("trl.num_generations"))
    if start.word("rl") != "grpo" or not group or start.number("context_parallel_size", 1) > 1:
        return
    if group < 2:
        yield Refusal("value", "GRPO needs trl.num_generations of 2 or more.", "Set it to 4 or 8.")
        return
    if not (start.invocation.program and start.at_least("axolotl", 0, 10)) or start.is_on("batch_size"):
        return
    micro, processes = int(start.number("micro_batch_size", 1)), start.processes
    rows = micro * int(start.number("gradient_accumulation_steps", 1))
    is_own_check = start.at_least("axolotl", 0, 17)
    batch = int(start.number("trl.generation_batch_size", rows if is_own_check else rows * processes))
    least = group * processes if is_own_check else group
    if micro > 0 and (batch % group or batch < least):
        step = group // gcd(group, micro)
        fix = f"Set {start.setting({'gradient_accumulation_steps': step * -(-least // (step * micro))})}"
        message = f"GRPO's batch of {batch} must be a multiple of trl.num_generations ({group}), and at least {least}."
        yield Refusal("conflict", message, "Raise it." if start.has("trl.generation_batch_size") else fix)


def _splits_fit(start: Start) -> Iterator[Refusal]:
    sizes = {key: int(start.number(key, 1)) for key in _SPLIT_KEYS if start.number(key, 1) > 1}
    product = 1
    for size in sizes.values():
        product *= size
    if (
        sizes
        and start.invocation.program == "axolotl train"
        and not start.is_on("use_ray")
        and start.processes % product
    ):
        message = f"{' times '.join(sizes)} is {product}, which doesn't divide the {start.processes} processes."
        fix = f"Start a multiple of {product} processes, or lower {next(iter(sizes))}."
        yield Refusal("conflict", message, fix, fails_if="no other machine joins" if start.processes < product else "")


def _scheduler_has_its_options(start: Start) -> Iterator[Refusal]:
    if start.invocation.program == "axolotl train":
        yield from scheduler_has_its_options(start, "lr_scheduler")


def _best_metric_is_computed(start: Start) -> Iterator[Refusal]:
    sources = ("rl", "reward_model", "process_reward_model", "plugins", "do_bench_eval", "do_causal_lm_eval")
    evaluates = on("val_set_size", "test_datasets").find(start) and start.word("eval_strategy") != "no"
    if evaluates and not any(map(start.is_on, sources)):
        yield from best_metric_is_computed(start)


def _differ(first: str, second: str) -> Condition:
    return fact(f"another number of {second}", lambda start: _count(start, first) != _count(start, second))


def _optimizer(*names: str) -> Condition:
    return one_of("optimizer", *names)


_REENTRANT = on("gradient_checkpointing_kwargs.use_reentrant")
_STREAMS = on("pretraining_dataset", "streaming")
_SEQUENCE_PARALLEL = above("context_parallel_size", 1)
_NO_FLASH = fact("flash attention", lambda start: "flash" not in attention(start), is_absence=True)

_SCHEDULE = (
    _batch_keys_agree,
    _stops_at_a_save,
    _scheduler_has_its_options,
    _best_metric_is_computed,
    in_releases(lambda start: noes_have_quotes(start, ("eval_strategy", "save_strategy")), since=(0, 6)),
    refuses("batch_size", "gradient_accumulation_steps"),
    refuses("warmup_ratio", "warmup_steps"),
    refuses("saves_per_epoch", "save_steps"),
    refuses("evals_per_epoch", "eval_steps"),
    *(
        refuses(on("eval_steps", "evals_per_epoch"), other_than(key, "steps", "false"), since=(0, 6))
        for key in _EVALUATION_KEYS
    ),
    refuses("save_steps", other_than("save_strategy", "steps", "false")),
    refuses(
        on("eval_steps", *_EVALUATION_KEYS),
        turned_off("val_set_size"),
        without("test_datasets"),
        since=(0, 6),
        fix={"val_set_size": 0.05},
    ),
    refuses(
        one_of("save_strategy", "best"),
        without("metric_for_best_model"),
        since=(0, 16),
        fix={"metric_for_best_model": "eval_loss"},
    ),
    refuses("do_bench_eval", without("evals_per_epoch", "eval_steps")),
    refuses("do_causal_lm_eval", "eval_sample_packing", fix={"eval_sample_packing": False}),
    refuses(turned_off("neftune_noise_alpha"), unless("noisy_embedding_alpha"), kind="value"),
    refuses("noisy_embedding_alpha", "neftune_noise_alpha", since=(0, 11)),
    refuses("loraplus_lr_ratio", "lr_groups", since=(0, 8)),
    refuses(
        on("loraplus_lr_ratio", "embedding_lr", "embedding_lr_scale", "lr_groups"),
        _optimizer("adamw_torch_8bit", "adamw_torch_4bit"),
        since=(0, 12),
        before=(0, 15),
    ),
    *(refuses(key, kind="key", since=since) for key, since in _REMOVED_IN.items()),
    *(refuses(given(key), kind="key", since=since) for key, since in _UNKNOWN_IN.items()),
    refuses("rope_scaling", kind="key", fix="Move it under overrides_of_model_config."),
    refuses(turned_off("save_safetensors"), kind="value", since=(0, 14)),
)
_DATA = (
    refuses(
        without("datasets", "pretraining_dataset"), kind="missing", fix="Add `datasets`, each with a path and a type."
    ),
    refuses("val_set_size", "test_datasets"),
    refuses("dataloader_prefetch_factor", turned_off("dataloader_num_workers")),
    refuses("pretraining_dataset", without("max_steps"), kind="missing", fix="Add max_steps."),
    refuses(
        "streaming",
        without("max_steps"),
        unless("pretraining_dataset"),
        kind="missing",
        fix="Add max_steps.",
        since=(0, 13),
    ),
    refuses(on("val_set_size", "dataset_exact_deduplication"), _STREAMS, since=(0, 13)),
    refuses("dataset_exact_deduplication", "skip_prepare_dataset", since=(0, 15)),
    refuses("include_tokens_per_second", "pretraining_dataset", since=(0, 11)),
    refuses(
        "streaming",
        "sample_packing",
        fact("several datasets", lambda start: _count(start, "datasets") > 1),
        since=(0, 13),
    ),
    refuses("push_dataset_to_hub", without("hf_use_auth_token"), fix={"hf_use_auth_token": True}),
    refuses(
        one_of("chat_template", "jinja"), without("chat_template_jinja"), kind="missing", fix="Add chat_template_jinja."
    ),
    refuses(
        "eval_table_size",
        "sample_packing",
        fact("eval_sample_packing", lambda start: start.is_on("eval_sample_packing", default=True)),
        fix={"eval_sample_packing": False},
    ),
    refuses(one_of("batch_flattening", "true"), "sample_packing", since=(0, 7)),
    refuses(
        one_of("batch_flattening", "true"),
        fact("flash attention", lambda start: attention(start) in ("", "eager", "sdpa"), is_absence=True),
        since=(0, 7),
    ),
    refuses(
        on("special_tokens", "tokens", "added_tokens_overrides", "chat_template"),
        "tokenizer_use_mistral_common",
        since=(0, 10),
    ),
    needs_package("tokenizer_use_mistral_common", "mistral-common", since=(0, 10)),
    refuses(
        fact("`axolotl preprocess`", lambda start: start.invocation.program == "axolotl preprocess"),
        on("skip_prepare_dataset", "pretraining_dataset"),
        fix="Run `axolotl train`, which prepares such data as it goes.",
    ),
)
_RL = (
    _generations_fill_the_batch,
    refuses("sample_packing", "rl"),
    refuses("eval_sample_packing", one_of("rl", "kto"), since=(0, 6)),
    refuses(
        one_of("rl", "kto"),
        fact("remove_unused_columns on", lambda start: start.is_on("remove_unused_columns", default=True)),
        unless("skip_prepare_dataset"),
        fix={"remove_unused_columns": False},
        since=(0, 6),
    ),
    refuses("warmup_ratio", one_of("rl", "simpo"), fix="Give warmup_steps in its place."),
    refuses(one_of("rl", "ebft"), without("ebft"), kind="missing", fix="Add the section ebft."),
    refuses(
        one_of("rl", "grpo", "gdpo"),
        without("trl.reward_funcs"),
        unless("plugins"),
        kind="missing",
        fix="Name reward_funcs in the section trl.",
    ),
    refuses(
        "trl.reward_weights",
        one_of("rl", "grpo", "gdpo"),
        _differ("trl.reward_weights", "trl.reward_funcs"),
        fix="Give one weight for each reward function.",
        since=(0, 8),
    ),
    refuses(one_of("trl.multi_objective_aggregation", "sum_then_normalize"), one_of("rl", "gdpo")),
    refuses("trl.use_liger_loss", one_of("rl", "grpo"), _SEQUENCE_PARALLEL, since=(0, 12)),
    needs_package(
        fact("trl.use_vllm", lambda start: start.is_on("trl.use_vllm") and start.word("rl") in ("grpo", "gdpo")), "vllm"
    ),
    refuses(on("dpo_loss_type", "dpo_loss_weights"), other_than("rl", "dpo"), since=(0, 17)),
    refuses(on("dpo_loss_type", "dpo_loss_weights"), without("rl"), since=(0, 17)),
    refuses(
        "dpo_loss_weights",
        one_of("rl", "dpo"),
        _differ("dpo_loss_weights", "dpo_loss_type"),
        since=(0, 17),
        fix="Give one weight for each loss.",
    ),
    refuses("dpo_use_liger_kernel", one_of("rl", "ipo"), since=(0, 19)),
    refuses(
        _REENTRANT,
        "rl",
        "gradient_checkpointing",
        one_of("adapter", "qlora"),
        SEVERAL_GPUS,
        since=(0, 8),
        fix="Set use_reentrant to false in gradient_checkpointing_kwargs.",
    ),
    refuses(
        QUANTIZED, one_of("rl", "dpo", "kto", "orpo", "ipo"), FSDP2, since=(0, 12), fix="Use DeepSpeed, or FSDP 1."
    ),
)
_SHARING = (
    in_releases(_splits_fit, (0, 12)),
    refuses("deepspeed", "fsdp"),
    refuses("deepcompile", without("deepspeed"), since=(0, 12)),
    refuses("torch_compile", "deepspeed", before=(0, 13)),
    refuses("max_memory", "gpu_memory_limit"),
    refuses(
        Condition(lambda start: f"optimizer {start.word('optimizer')}" * ("8bit" in start.word("optimizer"))),
        fsdp_option("offload_params"),
        FSDP1,
        fix={"optimizer": "adamw_torch"},
    ),
    refuses(_optimizer(*_BNB_8BIT), FSDP2, fix={"optimizer": "adamw_torch_8bit"}, since=(0, 9)),
    refuses(
        _optimizer(*_BNB_8BIT, "paged_adamw_8bit"),
        above("tensor_parallel_size", 1),
        fix={"optimizer": "adamw_torch"},
        since=(0, 12),
    ),
    refuses(FSDP2, older("torch", 2, 7), fix="Upgrade torch, or use FSDP 1.", since=(0, 12)),
    refuses(fsdp_option("cpu_ram_efficient_loading"), QUANTIZED, FSDP2, since=(0, 12), before=(0, 13)),
    refuses(fsdp_option("cpu_ram_efficient_loading"), "load_in_4bit", FSDP2, since=(0, 19)),
    refuses(
        fsdp_option("cpu_ram_efficient_loading"), one_of("model_quantization_config", "mxfp4config"), since=(0, 12)
    ),
    refuses(turned_off("fsdp_config.cpu_offload_pin_memory"), FSDP1, since=(0, 13)),
    refuses(
        turned_off("fsdp_config.cpu_offload_pin_memory"),
        absent(fsdp_option("offload_params"), "offload_params"),
        since=(0, 13),
    ),
    refuses(
        one_of("fsdp_config.auto_wrap_policy", "size_based_wrap"),
        without("fsdp_config.min_num_params"),
        since=(0, 18),
        fix="Add min_num_params to fsdp_config.",
    ),
    refuses("fp32_norms", absent(FSDP2, "FSDP 2"), since=(0, 17)),
    refuses("fp8_enable_fsdp_float8_all_gather", absent(FSDP2, "FSDP 2"), unless("fsdp_version"), since=(0, 12)),
    refuses("ple_cpu_offload", on("fsdp", "fsdp_config", "deepspeed"), since=(0, 19)),
    refuses(_SEQUENCE_PARALLEL, _NO_FLASH, unless("use_glm_dsa_kernels"), fix={"flash_attention": True}, since=(0, 12)),
    refuses(
        above("micro_batch_size", 1), "sample_packing", _SEQUENCE_PARALLEL, fix={"micro_batch_size": 1}, since=(0, 12)
    ),
    needs_package(
        fact(
            "context_parallel_size",
            lambda start: _SEQUENCE_PARALLEL.find(start) and not start.is_on("use_glm_dsa_kernels"),
        ),
        "ring-flash-attn",
        since=(0, 12),
    ),
)
_OPTIMIZERS = (
    refuses(
        _optimizer("muon", "polora", "q_galore_adamw8bit", *_FLASH_OPTIMIZERS),
        "deepspeed",
        fix={"optimizer": "adamw_torch"},
    ),
    refuses(
        _optimizer("muon", "polora", "q_galore_adamw8bit", *_FLASH_OPTIMIZERS),
        FSDP1,
        fix={"fsdp_version": 2},
        since=(0, 14),
    ),
    refuses(_optimizer("muon"), FSDP, fix={"optimizer": "adamw_torch"}, before=(0, 14)),
    refuses(_optimizer("polora"), without("adapter"), fix={"optimizer": "adamw_torch"}),
    refuses(
        on("lora_modules_to_save", "peft_use_dora", "loraplus_lr_ratio", "lr_groups", "embedding_lr"),
        _optimizer("polora"),
    ),
    refuses(_optimizer("q_galore_adamw8bit"), "adapter", fix={"optimizer": "adamw_torch"}),
    needs_package(_optimizer("came_pytorch"), "came-pytorch"),
    needs_package(_optimizer("optimi_adamw"), "torch-optimi"),
    needs_package(_optimizer("ao_adamw_fp8"), "torchao"),
    needs_package(_optimizer("q_galore_adamw8bit"), "q-galore-torch"),
    needs_package(_optimizer(*_FLASH_OPTIMIZERS), "flashoptim"),
    needs_package(on("wandb_project", "use_wandb"), "wandb"),
    needs_package("use_comet", "comet-ml"),
    needs_package("use_trackio", "trackio", since=(0, 13)),
    needs_package(
        fact("use_mlflow", lambda start: start.is_on("use_mlflow") and start.lacks("mlflow-skinny")), "mlflow"
    ),
    needs_package(
        fact("use_tensorboard", lambda start: start.is_on("use_tensorboard") and start.lacks("tensorboardx")),
        "tensorboard",
    ),
    needs_package("use_ray", "ray"),
)

RULES = (*_SCHEDULE, *_DATA, *_RL, *_SHARING, *_OPTIMIZERS)
