"""What ms-swift's GRPO refuses: its batches, its rewards, and its use of vLLM and Liger."""

from __future__ import annotations

from typing import Iterator

from preflight.job.invocation import Refusal
from preflight.trainers.start import Start
from preflight.trainers.swift import started
from preflight.trainers.swift.started import between, first_on, rlhf_type, since, words

_GENERATIONS = 8
_MOST_GENERATIONS = 1024


def _is_grpo(start: Start) -> bool:
    return rlhf_type(start) == "grpo"


def _has_teacher(start: Start) -> bool:
    return since(start, 4, 4) and (start.has("teacher_model") or start.has("teacher_model_server"))


def _conflict(start: Start, message: str, fix: str) -> Refusal:
    return Refusal("conflict", message, fix, fails_if=started.process_guess(start))


def groups_have_two(start: Start) -> Iterator[Refusal]:
    if _is_grpo(start) and start.number("num_generations", _GENERATIONS) < 2 and not _has_teacher(start):
        message = f"GRPO compares the completions of a prompt, so {start.place('num_generations')} must be 2 or more."
        yield Refusal("value", message, f"Set {start.setting({'num_generations': 2})}")


def groups_fill_the_batch(start: Start) -> Iterator[Refusal]:
    if not _is_grpo(start):
        return
    group, step = (
        int(start.number("num_generations", _GENERATIONS)),
        started.batch_size(start) * started.all_processes(start),
    )
    steps = int(start.number("steps_per_generation")) or (started.accumulation(start) if since(start, 3, 4) else 1)
    batch = int(start.number("generation_batch_size")) or step * steps
    if since(start, 4, 2) and start.has("steps_per_generation") and batch != step * steps:
        message = (
            f"{start.place('generation_batch_size')} is {batch}, and steps_per_generation makes it {step * steps}."
        )
        yield _conflict(start, message, "Delete one of them.")
    elif batch % step and since(start, 3, 6):
        message = f"{start.place('generation_batch_size')} is not a multiple of the {step} rows of all processes."
        yield _conflict(start, message, f"Set {start.setting({'generation_batch_size': step * max(group, 1)})}")
    elif group > 1 and batch % group:
        message = f"The {batch} completions that are generated at once can't form groups of {group} (num_generations)."
        fitting = [size for size in range(2, min(batch, _MOST_GENERATIONS) + 1) if batch % size == 0]
        nearest = min(fitting, key=lambda size: abs(size - group), default=None)
        change = {"num_generations": nearest} if nearest else {"per_device_train_batch_size": group}
        yield _conflict(start, message, f"Set {start.setting(change)}")


def groups_fill_the_evaluation(start: Start) -> Iterator[Refusal]:
    if not _is_grpo(start) or started.eval_strategy(start) == "no":
        return
    group = int(start.number("num_generations_eval") or start.number("num_generations", _GENERATIONS))
    batch = started.batch_size(start, "per_device_eval_batch_size") * started.all_processes(start)
    if group > 1 and batch % group:
        message = f"The evaluation batch of all processes, {batch}, can't form groups of {group} completions."
        yield _conflict(start, message, f"Set {start.setting({'per_device_eval_batch_size': group})}")


def rewards_are_given(start: Start) -> Iterator[Refusal]:
    if not _is_grpo(start):
        return
    count = len(words(start, "reward_funcs")) + len(words(start, "reward_model"))
    # An environment may give the reward, and a rollout server may have one.
    may_have_more = first_on(start, "use_gym_env", "gym_env", "vllm_server_host", "vllm_server_base_url")
    if may_have_more:
        return
    weights = words(start, "reward_weights")
    if not count and not since(start, 4, 4):  # later, the model can teach itself
        yield Refusal("missing", "GRPO needs a reward.", f"Add {start.setting({'reward_funcs': 'NAME'})}")
    elif weights and len(weights) != count:
        message = f"{start.place('reward_weights')} has {len(weights)} values for {count} rewards."
        yield Refusal("conflict", message, "Give one for each of reward_funcs and reward_model.")


def overlong_reward_has_its_length(start: Start) -> Iterator[Refusal]:
    if not (_is_grpo(start) and "soft_overlong" in words(start, "reward_funcs")):
        return
    longest = start.number("soft_max_length") or start.number("max_completion_length", 512)
    if not start.has("soft_cache_length") or start.number("soft_cache_length") >= longest:
        message = f"The soft_overlong reward needs a soft_cache_length below {longest:g}."
        yield Refusal("missing", message, f"Set {start.setting({'soft_cache_length': int(longest // 4)})}")


def options_are_supported(start: Start) -> Iterator[Refusal]:
    if not _is_grpo(start):
        return
    if key := first_on(start, "cached_dataset", "cached_val_dataset", "vllm_reasoning_parser"):
        yield Refusal("conflict", f"GRPO doesn't support {start.place(key)}.", f"Delete {key}.")
    strategies = ("left", "delete") if since(start, 3, 7) else ("left",)
    if since(start, 3, 3) and start.word("truncation_strategy", "left") not in strategies:
        message = f"GRPO takes only {' or '.join(strategies)} for {start.place('truncation_strategy')}."
        yield Refusal("conflict", message, f"Set {start.setting({'truncation_strategy': 'left'})}")
    if start.is_on("async_generate") and start.has("multi_turn_scheduler"):
        message = f"{start.place('async_generate')} can't be used with several turns."
        yield Refusal("conflict", message, f"Set {start.setting({'async_generate': False})}")


def _refused_by_liger(start: Start) -> Iterator[str]:
    yield from filter(
        start.has, ("delta", "teacher_model", "teacher_model_server") if since(start, 4, 4) else ("delta",)
    )
    levels = ("token", "sequence") if since(start, 4) else ("token",)
    is_refused = {
        "sequence_parallel_size": start.number("sequence_parallel_size") > 1,
        "padding_free": since(start, 3, 6) and start.is_on("padding_free"),
        "top_entropy_quantile": start.number("top_entropy_quantile", 1) < 1,
        "log_entropy": start.is_on("log_entropy"),
        "off_policy_sequence_mask_delta": since(start, 4) and start.has("off_policy_sequence_mask_delta"),
        "importance_sampling_level": not between(start, (3, 10), (4,))
        and start.word("importance_sampling_level", "token") not in levels,
        "advantage_estimator": start.word("advantage_estimator", "grpo") != "grpo",
        "advantage_reweight": start.has("advantage_reweight"),
        "sdar_loss_coef": start.number("sdar_loss_coef") > 0,
    }
    yield from filter(is_refused.get, is_refused)


def liger_has_the_loss(start: Start) -> Iterator[Refusal]:
    liger = started.liger_key(start)
    if not (_is_grpo(start) and liger and since(start, 3, 5)):
        return
    if key := next(_refused_by_liger(start), ""):
        message = f"Liger's GRPO loss doesn't support {start.place(key)}."
        yield Refusal("conflict", message, f"Set {start.setting({liger: False})}")
    elif since(start, 4) and not start.at_least("liger-kernel", 0, 7):
        yield Refusal("package", "ms-swift's GRPO needs liger-kernel 0.7 or later.", wants=("liger-kernel>=0.7",))


def teacher_signal_can_be_used(start: Start) -> Iterator[Refusal]:
    """A teacher, RLSD and SDAR each give every token its own advantage."""
    if not _is_grpo(start):
        return
    reweights, has_gate = start.word("advantage_reweight") == "rlsd", start.number("sdar_loss_coef") > 0
    clashes = []
    if reweights or _has_teacher(start):
        clashes += ["loss_type"] * (start.word("loss_type") in ("real", "fipo"))
        clashes += filter(start.has, ["off_policy_sequence_mask_delta"])
        if not start.has("reward_funcs"):
            clashes += filter(start.is_on, ["advantage_reweight", "dynamic_sample"])
            clashes += ["scale_rewards"] * (start.word("scale_rewards") == "gdpo")
    if reweights or has_gate:
        clashes += filter(start.has, ["teacher_model_server"])
        clashes += ["sdar_loss_coef"] * (reweights and has_gate)
    for key in clashes[:1]:
        message = f"{start.place(key)} can't be used with this job's teacher and rewards."
        yield Refusal("conflict", message, f"Delete {key}.")


def vllm_has_a_mode(start: Start) -> Iterator[Refusal]:
    if rlhf_type(start) not in ("grpo", "gkd") or not since(start, 3, 5):
        return
    uses_vllm, mode = start.is_on("use_vllm"), start.word("vllm_mode")
    has_server = start.has("vllm_server_host") or start.has("vllm_server_base_url")
    if since(start, 3, 11, 1) and uses_vllm and not mode:
        fix = f"Add {start.setting({'vllm_mode': 'server' if has_server else 'colocate'})}"
        yield Refusal("missing", f"{start.place('use_vllm')} needs vllm_mode.", fix)
    elif since(start, 3, 11, 1) and mode and not uses_vllm:
        message = f"{start.place('vllm_mode')} needs use_vllm."
        yield Refusal("conflict", message, f"Set {start.setting({'use_vllm': True})}, or delete vllm_mode.")
    elif uses_vllm and mode == "server" and not has_server:
        message = "vLLM's server mode needs the address of `swift rollout`."
        yield Refusal("missing", message, f"Add {start.setting({'vllm_server_host': 'HOST'})}")
    elif start.is_on("async_generate") and mode != "server" and not has_server and _is_grpo(start):
        message = f"{start.place('async_generate')} needs a vLLM server."
        yield Refusal("conflict", message, f"Set {start.setting({'async_generate': False})}")
    elif uses_vllm and not has_server:
        size, processes = int(start.number("vllm_tensor_parallel_size", 1)), started.all_processes(start)
        if size > 1 and processes % size:
            message = f"{start.place('vllm_tensor_parallel_size')} doesn't divide the number of processes, {processes}."
            yield _conflict(start, message, f"Set {start.setting({'vllm_tensor_parallel_size': 1})}")


RULES = started.unless_megatron(
    *(groups_have_two, groups_fill_the_batch, groups_fill_the_evaluation, rewards_are_given),
    *(overlong_reward_has_its_length, options_are_supported, liger_has_the_loss, teacher_signal_can_be_used),
    vllm_has_a_mode,
)
