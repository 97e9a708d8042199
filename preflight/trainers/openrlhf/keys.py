"""OpenRLHF's flags, as read from releases 0.6 to 0.11. Release 0.10.2 gave each a new name, with dots."""

from __future__ import annotations

from preflight.job.formats.keys import Key, Situation, harmless, plain, read_rank_or_zero, switch
from preflight.job.formats.reading import Reading
from preflight.job.record import ALL_LINEAR
from preflight.job.values import number_in

RL = "openrlhf.cli.train_ppo_ray"
DOTTED_SINCE = (0, 10, 2)
# The flags that a setting or a rule reads. In reinforcement learning, `model.` is `actor.`.
DOTTED_NAMES = {
    "pretrain": "model.model_name_or_path",
    "gradient_checkpointing": "model.gradient_checkpointing_enable",
    "reward_pretrain": "reward.model_name_or_path",
    "critic_pretrain": "critic.model_name_or_path",
    "remote_rm_url": "reward.remote_url",
    "overlong_buffer_len": "reward.overlong_buffer_len",
    "save_path": "ckpt.output_dir",
    "micro_train_batch_size": "train.micro_batch_size",
    "train_batch_size": "train.batch_size",
    "micro_rollout_batch_size": "rollout.micro_batch_size",
    "rollout_batch_size": "rollout.batch_size",
    "use_dynamic_batch": "train.dynamic_batch_enable",
    "colocate_all_models": "train.colocate_all",
    "async_train": "train.async_enable",
    "partial_rollout": "train.partial_rollout_enable",
    "advantage_estimator": "algo.advantage.estimator",
    "init_kl_coef": "algo.kl.init_coef",
    "dynamic_filtering": "algo.dynamic_filtering_enable",
    "prompt_data": "data.prompt_dataset",
    "eval_dataset": "eval.dataset",
    "ds_tensor_parallel_size": "ds.tensor_parallel_size",
    **{f"lora_{name}": f"ds.lora.{name}" for name in ("rank", "dropout")},
    "target_modules": "ds.lora.target_modules",
    **{name: f"train.{name}" for name in ("colocate_actor_ref", "colocate_critic_reward", "agent_func_path")},
    **{name: f"rollout.{name}" for name in ("n_samples_per_prompt", "max_new_tokens", "vllm_generate_batch_size")},
    **{name: f"data.{name}" for name in ("max_len", "multiturn", "apply_chat_template", "max_images_per_prompt")},
    **{name: f"ds.{name}" for name in ("zero_stage", "param_dtype", "adam_offload", "attn_implementation")},
    **{name: f"ds.{name}" for name in ("load_in_4bit", "packing_samples", "ring_attn_size")},
    **{f"vllm_{name}": f"vllm.{name}" for name in ("num_engines", "tensor_parallel_size", "enable_sleep")},
    **{
        f"{role}_{name}": f"{role}.{name}"
        for role in ("actor", "critic", "ref", "reward")
        for name in ("num_nodes", "num_gpus_per_node")
    },
}
_TASK_BY_ESTIMATOR = {"gae": "ppo", "group_norm": "grpo", "dr_grpo": "grpo"}
_STRATEGY_BY_STAGE = {"0": "ddp", "1": "zero1", "2": "zero2", "3": "zero3"}
_SUPERVISED = ("sft", "dpo", "kto", "distill")
_PART_LENGTH = 1024  # the default, for a prompt and for a response


def _under_both_names(row: Key) -> tuple[Key, ...]:
    """Return the row of a flat flag, and the same for its dotted names. A fix names the one that the job has."""
    dotted = DOTTED_NAMES[row.name]
    names = dict.fromkeys((row.name, dotted.replace("model.", "actor.", 1), dotted))
    return tuple(row._replace(name=name, write=None) for name in names)


def _read_start(reading: Reading, key: str) -> None:
    reading.train_args.clear()  # it doesn't use transformers' Trainer
    reading.default("strategy", "zero2", "openrlhf", "zero_stage")
    if reading.is_set("prompt_data") or reading.is_set(DOTTED_NAMES["prompt_data"]):
        reading.default("gpus", 8, "openrlhf", "actor_num_gpus_per_node")
    if reading.is_set("placeholder_token"):  # a process reward model
        reading.default("batch_size", 1, "openrlhf", "micro_train_batch_size")


def _read_task(reading: Reading, key: str) -> None:
    if reading.word(key):
        reading.decide("objective", _TASK_BY_ESTIMATOR.get(reading.word(key), "other"), key)


def _read_lengths(reading: Reading, key: str) -> None:
    total = sum(number_in(reading.get(name) or _PART_LENGTH) for name in ("prompt_max_len", "generate_max_len"))
    if reading.get(key) is not None and 0 < total <= 2**24:
        reading.decide("seq_len", int(total), key)


def _read_stage(reading: Reading, key: str) -> None:
    if reading.word(key) in _STRATEGY_BY_STAGE:
        reading.decide("strategy", _STRATEGY_BY_STAGE[reading.word(key)], key)


def _batch(situation: Situation) -> int:
    task = situation.said.get("objective")
    return 8 if task in _SUPERVISED else 1 if task == "reward" or situation.at_least("openrlhf", 0, 10) else 4


def _length(situation: Situation) -> int:
    return 512 if situation.said.get("objective") in ("dpo", "reward") else 2048


_READ = (
    plain("pretrain", "model"),
    Key("advantage_estimator", "objective", _read_task, default="ppo"),
    Key("lora_rank", "method", read_rank_or_zero, default="full"),
    plain("lora_dropout", "lora_dropout", 0.0),
    plain("target_modules", "lora_targets", (ALL_LINEAR,)),
    switch("load_in_4bit", "quant", "4bit")._replace(default="none"),
    plain("micro_train_batch_size", "batch_size", _batch),
    plain("max_len", "seq_len", _length),
    plain("gradient_checkpointing", "gradient_checkpointing", False),
    plain("param_dtype", "dtype", lambda now: "bf16" if now.at_least("openrlhf", 0, 9, 2) else None),
    plain(
        "attn_implementation", "attn", lambda now: "flash_attention_2" if now.at_least("openrlhf", 0, 8, 10) else None
    ),
    Key("zero_stage", "strategy", _read_stage),
    switch("adam_offload", "offload", "optimizer"),
    plain("actor_num_gpus_per_node", "gpus"),
    plain("save_path", "output_dir"),
)
KEYS = (
    Key("local_rank", read=_read_start),
    Key("prompt_max_len", "seq_len", _read_lengths),
    Key("generate_max_len", "seq_len", _read_lengths),
    switch("bf16", "dtype", "bf16"),
    switch("flash_attn", "attn", "flash_attention_2"),
    *(row for flat in _READ for row in _under_both_names(flat)),
    # Memory isn't modelled, so the other flags matter only to the rules.
    *harmless(" ".join(DOTTED_NAMES)),
    *harmless("""
        actor.* adam.* algo.* ckpt.* critic.* data.* ds.* eval.* logger.* model.* muon.* ref.* reward.* rollout.*
        train.* vllm.*
        actor_* adam_betas async_queue_size aux_loss_coef best_metric_key beta chosen_key ckpt_path compute_fp32_loss
        critic_* dataloader_num_workers dataset dataset_* deepcompile deepspeed_enable_sleep desirable_loss_weight
        disable_* dual_clip dynamic_filtering_reward_range ema_beta enable_* enforce_eager entropy_loss_coef eps_clip*
        eval_* freeze_visual_encoder freezing_actor_steps full_determinism gamma grad_accum_dtype
        gradient_checkpointing_use_reentrant image_key input_key input_template ipo kd_coef kl_* l2 label_key
        label_smoothing lambd learning_rate load_checkpoint logging_steps lora_alpha loss lr_scheduler lr_warmup_ratio
        margin_loss max_ckpt_* max_epochs max_norm max_samples min_lr_ratio nll_loss_coef no_advantage_std_norm
        normalize_reward num_episodes optim output_key overlap_comm overlong_penalty_factor perf placeholder_token
        policy_loss_type pretrain_* prompt_* ptx_coef ref_* rejected_key reward_* ring_head_stride
        rollout_max_tokens_per_gpu save_* seed stop_properly_penalty_coef teacher_* temperature tokenizer_chat_template
        top_p train_max_tokens_per_gpu train_split undesirable_loss_weight use_* value_* vllm_* wandb_* zpg
    """),
)
