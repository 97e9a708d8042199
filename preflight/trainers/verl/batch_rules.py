"""What verl refuses of batch sizes and token limits, as read from releases 0.3 to 0.9."""

from __future__ import annotations

from functools import partial
from math import gcd
from typing import Iterator

from preflight.job.invocation import Refusal
from preflight.trainers.sizes import largest_divisor, nearest_multiple, shape_of
from preflight.trainers.start import Start
from preflight.trainers.verl.config import SEQUENCE_PARALLEL, Config
from preflight.trainers.verl.keys import ACTOR, OLD_SFT, REFERENCE, ROLLOUT

_BATCH, _ANSWERS = "data.train_batch_size", f"{ROLLOUT}.n"
_CRITIC = "critic"
_LONG_ROW = "a row is that long"


def _is_dynamic(config: Config, role: str) -> bool:
    return bool(config.get("critic.use_dynamic_bsz", config.is_dynamic)) if role == _CRITIC else config.is_dynamic


def _is_in_use(config: Config, role: str) -> bool:
    return config.is_ppo and (config.has_critic if role == _CRITIC else role != REFERENCE or config.has_reference)


def _mini_batch(config: Config, role: str) -> int:
    return config.count(f"{role}.ppo_mini_batch_size", 256 if role == ACTOR else _mini_batch(config, ACTOR))


def one_micro_batch_key(role: str, start: Start) -> Iterator[Refusal]:
    config = Config(start)
    if not _is_in_use(config, role) or _is_dynamic(config, role):
        return
    old = f"{role}.{'log_prob' if role in (ROLLOUT, REFERENCE) else 'ppo'}_micro_batch_size"
    new = f"{old}_per_gpu"
    has_old, has_new = config.get(old) is not None, config.get(new) is not None
    # From 0.5 the critic's new key copies its old one.
    is_copied = role == _CRITIC and config.since(0, 5) and new not in start.invocation.values
    if has_old and (has_new or is_copied):
        doubt = "" if has_new else config.doubt_of("0.5")
        yield config.conflict(f"verl refuses {old} beside {new}.", {old: "null", new: config.get(new, 1)}, doubt)
    elif not (has_old or has_new):
        yield Refusal("missing", f"verl needs {new}, unless its batches are dynamic.", f"Set {start.setting({new: 1})}")


def batch_divides_among_gpus(start: Start) -> Iterator[Refusal]:
    config = Config(start)
    if not config.is_ppo or (config.is_dynamic and config.since(0, 6)):
        return
    step = config.gpus
    if config.engine == "megatron" and config.since(0, 4):
        step = config.copies * config.count(f"{ACTOR}.ppo_micro_batch_size_per_gpu", 0)
    prompts, answers = config.count(_BATCH, 1024), config.count(_ANSWERS)
    if prompts * answers % step:
        message = f"{_BATCH} x {_ANSWERS} is {prompts * answers} rows, which verl can't split into steps of {step}."
        yield config.conflict(message, {_BATCH: nearest_multiple(prompts, step // gcd(step, answers))})


def mini_batch_fits_in_batch(role: str, start: Start) -> Iterator[Refusal]:
    config, key = Config(start), f"{role}.ppo_mini_batch_size"
    if not _is_in_use(config, role) or (role == _CRITIC and config.get(key) is None and not config.is_dynamic):
        return
    prompts, mini = config.count(_BATCH, 1024), _mini_batch(config, role)
    if prompts < mini and not _is_dynamic(config, role):
        yield config.conflict(f"{key} is {mini}, more than the {prompts} of {_BATCH}.", {key: prompts})
    elif prompts % mini and config.since(0, 8) and not (config.since(0, 9) and config.get("trainer.use_v1", True)):
        message = f"{key} is {mini}, which doesn't divide the {prompts} of {_BATCH}."
        yield config.conflict(message, {key: largest_divisor(mini, prompts)})


def old_micro_batch_divides(role: str, start: Start) -> Iterator[Refusal]:
    """The key without `_per_gpu` counts the rows of all GPUs."""
    config, key = Config(start), f"{role}.ppo_micro_batch_size"
    if not _is_in_use(config, role) or _is_dynamic(config, role) or config.get(f"{key}_per_gpu") is not None:
        return
    micro, mini, fix = config.count(key, 0), _mini_batch(config, role), {key: "null", f"{key}_per_gpu": 1}
    if role == _CRITIC and config.since(0, 5):
        return  # it is refused in any case
    if mini % micro:
        yield config.conflict(f"{key} is {micro}, which doesn't divide the mini-batch of {mini}.", fix)
    elif micro * config.count(f"{role}.{SEQUENCE_PARALLEL}") < config.gpus:
        yield config.conflict(f"{key} is {micro}, which is less than a row for each of {config.gpus} GPUs.", fix)


def micro_batches_fill_a_mini_batch(start: Start) -> Iterator[Refusal]:
    config, mini_key, key = Config(start), f"{ACTOR}.ppo_mini_batch_size", f"{ACTOR}.ppo_micro_batch_size_per_gpu"
    if not config.is_ppo or (config.has_old_workers and config.engine != "fsdp"):
        return
    mini, answers, copies = _mini_batch(config, ACTOR), config.count(_ANSWERS), config.copies
    rows, left_over = divmod(mini * answers, copies)
    if not rows or (left_over and not config.has_old_workers):
        message = f"{mini_key} x {_ANSWERS} is {mini * answers} rows, which {copies} data-parallel ranks can't share."
        fix = {mini_key: nearest_multiple(mini, copies // gcd(copies, answers))}
        yield config.conflict(message, fix, config.doubt_of("0.8") if rows else "")
    elif config.since(0, 4) and (config.has_old_workers or not config.is_dynamic) and rows % config.count(key, 0):
        message = f"{key} is {config.count(key)}, which doesn't divide each GPU's {rows} rows of a mini-batch."
        yield config.conflict(message, {key: largest_divisor(config.count(key), rows)})


def dynamic_batch_holds_a_row(start: Start) -> Iterator[Refusal]:
    config = Config(start)
    if config.is_ppo and config.is_dynamic:
        key, length = f"{ACTOR}.ppo_max_token_len_per_gpu", config.length
        tokens, doubt = config.count(key, 16384), "" if config.has_old_workers else _LONG_ROW
    elif config.is_sft and config.program != OLD_SFT and config.get("data.use_dynamic_bsz", True):
        key, length = "data.max_token_len_per_gpu", config.count("data.max_length", 1024)
        tokens, doubt = config.count(key, 8192), _LONG_ROW
    else:
        return
    if tokens * config.gpus_a_row < length:
        message = f"{key} lets a micro-batch hold {tokens * config.gpus_a_row:,} tokens, and a row may have {length:,}."
        yield config.conflict(message, {key: -(-length // config.gpus_a_row)}, doubt)


def prefill_holds_a_row(start: Start) -> Iterator[Refusal]:
    config, key = Config(start), f"{ROLLOUT}.max_num_batched_tokens"
    if not config.is_ppo or config.since(0, 7) or config.get(f"{ROLLOUT}.name", "vllm") != "vllm":
        return
    if config.get(f"{ROLLOUT}.mode", "sync") == "sync" and config.get(f"{ROLLOUT}.enable_chunked_prefill", True):
        tokens, length = config.count(key, 8192), config.count(f"{ROLLOUT}.max_model_len", config.length)
        if tokens < length:
            yield config.conflict(f"{key} is {tokens:,}, less than a row's {length:,} tokens.", {key: length})


def model_takes_a_row(start: Start) -> Iterator[Refusal]:
    config, key = Config(start), f"{ROLLOUT}.max_model_len"
    if not config.is_ppo or config.get(f"{ROLLOUT}.name", "vllm") != "vllm" or config.has_any("override_config"):
        return
    positions, doubt = shape_of(start).positions, "the model's config is as published, with no rope_scaling"
    if config.since(0, 7, 1) and config.count(key, 0) > positions > 0:
        message = f"{key} is {config.count(key):,}, and the model has {positions:,} positions."
        yield config.conflict(message, {key: positions}, doubt)
    elif not config.since(0, 7) and config.length > positions > 0:
        message = (
            f"A prompt and its response may have {config.length:,} tokens, and the model has {positions:,} positions."
        )
        halves = {"data.max_prompt_length": positions // 2, "data.max_response_length": positions // 2}
        yield config.conflict(message, halves, doubt)


def sft_batch_divides(start: Start) -> Iterator[Refusal]:
    config, key = Config(start), "data.micro_batch_size_per_gpu"
    if not config.is_sft:
        return
    batch, copies, is_old = config.count(_BATCH, 256), config.copies, config.program == OLD_SFT
    rows, left_over = divmod(batch, copies)
    if not rows or (left_over and is_old):
        message = f"{_BATCH} is {batch}, which {copies} data-parallel ranks can't share."
        yield config.conflict(message, {_BATCH: nearest_multiple(batch, copies * config.count(key, 4))})
    elif (is_old or not config.get("data.use_dynamic_bsz", True)) and rows % config.count(key, 4):
        message = f"{key} is {config.count(key, 4)}, which doesn't divide each GPU's {rows} rows of a batch."
        yield config.conflict(message, {key: largest_divisor(config.count(key, 4), rows)})


RULES = (
    *(partial(one_micro_batch_key, role) for role in (ACTOR, ROLLOUT, REFERENCE, _CRITIC)),
    batch_divides_among_gpus,
    *(partial(rule, role) for rule in (mini_batch_fits_in_batch, old_micro_batch_divides) for role in (ACTOR, _CRITIC)),
    micro_batches_fill_a_mini_batch,
    dynamic_batch_holds_a_row,
    prefill_holds_a_row,
    model_takes_a_row,
    sft_batch_divides,
)
