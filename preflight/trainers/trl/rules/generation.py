"""What the trainers that generate refuse: batches that don't divide into groups, rewards, and vLLM's settings."""

from __future__ import annotations

from math import gcd, prod
from typing import Iterator

from preflight.job.invocation import Refusal
from preflight.machine.visible import visible_gpus
from preflight.trainers.constraints import Condition, above, fact, given, needs_package, on, one_of, refuses, without
from preflight.trainers.start import Start, UnknownValueError
from preflight.trainers.trl.rules.scope import (
    STREAMING,
    below,
    by,
    class_at,
    evaluates,
    is_command,
    is_emptied,
    is_within,
    listed,
    passed,
    processes,
)

_IN_GROUPS = {"GRPO": "0.15-", "RLOO": "0.22-"}
_WITH_VLLM = {"GRPO Distillation GOLD SDFT SDPO SSD": "-", "RLOO": "0.22-", "OnlineDPO": "0.14-"}
_MOST_GENERATIONS = 1024  # that a fix looks through


def _count(start: Start, key: str, default: int) -> int:
    number = start.number(key, default)
    if not (1 <= number < 2**31 and number.is_integer()):
        raise UnknownValueError(key)  # the parser or the Trainer refuses it
    return int(number)


def _generations(start: Start) -> int:
    return _count(start, "num_generations", 2 if class_at(start).name == "RLOO" else 8)


def _factors(start: Start) -> dict[str, int]:
    """Return the numbers whose product is the count of completions that are generated at once."""
    if start.has("generation_batch_size"):
        return {"generation_batch_size": _count(start, "generation_batch_size", 1)}
    factors = {"per_device_train_batch_size": _count(start, "per_device_train_batch_size", 8)}
    key = "steps_per_generation" if start.has("steps_per_generation") else "gradient_accumulation_steps"
    return {
        **factors,
        "processes": processes(start),
        **({key: _count(start, key, 1)} if is_within(start, "0.17-") else {}),
    }


def _product(factors: dict[str, int]) -> tuple[int, str]:
    words = " x ".join(f"{name} {number}" for name, number in factors.items())
    return prod(factors.values()), words


def batch_divides_into_groups(start: Start) -> Iterator[Refusal]:
    generations, factors = _generations(start), _factors(start)
    total, words = _product(factors)
    if total % generations and not any(generation_batch_holds_whole_steps(start)):
        message = f"The generation batch of {total} ({words}) is not divisible by num_generations {generations}."
        fewer = next((count for count in range(min(generations, _MOST_GENERATIONS), 1, -1) if total % count == 0), 0)
        key = next(name for name in reversed(list(factors)) if name != "processes")
        more = start.setting({key: factors[key] * generations // gcd(total, generations)})
        yield Refusal("conflict", message, f"Set {more}" + (f", or num_generations to {fewer}." if fewer else ""))


def generation_batch_holds_whole_steps(start: Start) -> Iterator[Refusal]:
    if start.has("generation_batch_size") and not start.has("steps_per_generation") and is_within(start, "0.19-"):
        size = _count(start, "generation_batch_size", 1)
        per_device = _count(start, "per_device_train_batch_size", 8)
        step, words = _product({"per_device_train_batch_size": per_device, "processes": processes(start)})
        if size % step:
            message = f"generation_batch_size {size} is not divisible by the batch of {step} ({words})."
            whole = step * _generations(start) // gcd(step, _generations(start))
            yield Refusal("conflict", message, f"Set {start.setting({'generation_batch_size': whole})}")


def evaluation_divides_into_groups(start: Start) -> Iterator[Refusal]:
    if not evaluates(start):
        return
    key = "num_generations_eval" if start.is_on("num_generations_eval") else "num_generations"
    generations, ranks = _count(start, key, _generations(start)), processes(start)
    total, words = _product(
        {"per_device_eval_batch_size": _count(start, "per_device_eval_batch_size", 8), "processes": ranks}
    )
    if total % generations:
        message = f"The evaluation batch of {total} ({words}) is not divisible by {key} {generations}."
        fix = start.setting({"per_device_eval_batch_size": generations // gcd(ranks, generations)})
        yield Refusal("conflict", message, f"Set {fix}")


def prompts_fill_a_batch(start: Start) -> Iterator[Refusal]:
    """Yield a refusal where the sampler, which drops a last batch that isn't full, has no batch at all."""
    for split in start.invocation.splits:
        prompts = prod(_factors(start).values()) // _generations(start)
        if split.is_for_training and split.rows and split.rows < prompts and not split.streams:
            message = (
                f"{split.name} has {split.rows} rows, and one generation batch takes {prompts}, so no step is made."
            )
            yield Refusal("dataset", message, "Add rows, or lower the batch size or the accumulation.")


def each_reward_has_a_weight(start: Start) -> Iterator[Refusal]:
    rewards = passed(start, "reward_funcs")
    count = rewards.details.get("length", 1 if rewards.kind in ("function", "constant", "model") else 0)
    if is_command(start):
        count = len(listed(start, "reward_funcs")) + start.has("reward_model_name_or_path")
    weights = listed(start, "reward_weights")
    if count and weights and len(weights) != count:
        message = f"{start.place('reward_weights')} has a length of {len(weights)}, and the list of rewards of {count}."
        yield Refusal("conflict", message, "Give one weight for each reward.")


def _is_colocated(start: Start) -> bool:
    mode = start.word("vllm_mode", "colocate" if is_within(start, "1.0-") else "server")
    return start.is_on("use_vllm") and mode == "colocate"


def vllm_suits_the_gpus(start: Start) -> Iterator[Refusal]:
    if not _is_colocated(start):
        return
    share = start.number("vllm_gpu_memory_utilization", 0.3)
    if not 0 < share <= 1:
        message = f"{start.place('vllm_gpu_memory_utilization')} is {share:g}, and is a share of each GPU's memory."
        yield Refusal("value", message, f"Set {start.setting({'vllm_gpu_memory_utilization': 0.3})}")
    size = _count(start, "vllm_tensor_parallel_size", 1)
    shape = start.model and not start.model.shape_is_inferred and start.model.shape
    heads, ranks = shape.heads if shape else 0, processes(start)
    if ranks % size or heads % size:
        whole = f"the number of processes, {ranks}" if ranks % size else f"the model's {heads} attention heads"
        fix = start.setting({"vllm_tensor_parallel_size": gcd(size, gcd(ranks, heads))})
        yield Refusal("conflict", f"vllm_tensor_parallel_size {size} must divide {whole}.", f"Set {fix}")


def vllm_has_a_gpu(start: Start) -> Iterator[Refusal]:
    """Yield a refusal where the first releases, which gave vLLM the GPU after the last process's, find none."""
    cards = len(visible_gpus(start.machine) or ())
    is_shared = cards == 1 and is_within(start, "0.15-")
    takes_next = start.is_on("use_vllm") and start.word("vllm_device", "auto") == "auto" and not is_shared
    if takes_next and 0 < cards == processes(start):
        message = f"This TRL gives vLLM a GPU of its own, and the processes take all {cards}."
        yield Refusal("conflict", message, "Start one process fewer, or turn use_vllm off.")


def _reference_is_absent(start: Start) -> bool:
    return start.number("beta", 0.05 if class_at(start).name == "RLOO" else 0) == 0


COLOCATED = fact("vLLM on the same GPUs", _is_colocated)
EIGHT_BITS = fact("an 8-bit model", lambda start: start.job.quant == "8bit" and not start.job.is_assumed("quant"))
_CORRECTION = "vllm_importance_sampling_correction"
CORRECTED = fact(
    f"use_vllm and {_CORRECTION}", lambda start: start.is_on("use_vllm") and start.is_on(_CORRECTION, default=True)
)
PENALTY = Condition(lambda start: "a repetition_penalty" * (start.number("repetition_penalty", 1) != 1))
CLIPS_CROSSED = fact(
    "a vllm_importance_sampling_clip_min that is not below the clip_max",
    lambda start: (
        start.has("vllm_importance_sampling_clip_min")
        and not is_emptied(start, "vllm_importance_sampling_clip_max")
        and start.number("vllm_importance_sampling_clip_min")
        >= start.number("vllm_importance_sampling_cap", start.number("vllm_importance_sampling_clip_max", 3))
    ),
)
BY_SEQUENCE = one_of("vllm_importance_sampling_mode", "sequence_mask", "sequence_truncate", default="sequence_mask")
NO_TOP_K = fact("top_k", lambda start: start.number("top_k") == 0 and not is_emptied(start, "top_k"), is_absence=True)

RULES = (
    *by({"GRPO": "0.15-0.17"}, batch_divides_into_groups, evaluation_divides_into_groups),
    *by({"GRPO": "0.18-", "RLOO": "0.22-"}, batch_divides_into_groups, survives="a subclass"),
    *by({"GRPO": "0.18-0.19", "GRPO RLOO": "0.22-"}, evaluation_divides_into_groups, survives="a subclass"),
    *by({"GRPO": "0.19-", "RLOO": "0.22-"}, generation_batch_holds_whole_steps, survives="a subclass"),
    *by(
        {"GRPO": "0.18-", "RLOO": "0.22-"},
        refuses(given("steps_per_generation"), given("generation_batch_size")),
        survives="a subclass",
    ),
    *by({"GRPO": "0.18-", "RLOO": "0.22-"}, prompts_fill_a_batch),
    *by({"GRPO RLOO": "1.9-"}, refuses("auto_find_batch_size"), survives="a subclass"),
    *by({"GRPO": "0.28-"}, refuses("log_completions_hub_repo", without("log_completions")), survives="a subclass"),
    *by(
        {"GRPO": "0.17-1.8", "RLOO": "0.22-1.8"},
        refuses(STREAMING, fix="Load it without streaming, or install trl>=1.9."),
    ),
    *by(_IN_GROUPS, each_reward_has_a_weight),
    *by({"GRPO RLOO": "0.28-"}, refuses("sync_ref_model", fact("beta 0", _reference_is_absent), fix={"beta": 0.04})),
    *by(
        {"GRPO RLOO": "1.7-"},
        needs_package(on("use_transformers_continuous_batching", "use_transformers_paged"), "transformers", 5, 8),
    ),
    # vLLM
    *by(_WITH_VLLM, needs_package("use_vllm", "vllm")),
    *by({"GRPO": "0.18-", "RLOO": "0.22-", "Distillation": "-"}, vllm_suits_the_gpus),
    *by({"GRPO": "0.14-0.15"}, vllm_has_a_gpu),
    *by({"GRPO RLOO OnlineDPO": "0.26-"}, refuses(EIGHT_BITS, COLOCATED, fix="Load it in 4 bits, or unquantized.")),
    *by(
        {"GRPO": "1.0-"},
        refuses(
            one_of("loss_type", "vespo"), CORRECTED, BY_SEQUENCE, fix={"vllm_importance_sampling_mode": "token_mask"}
        ),
    ),
    *by({"GRPO": "1.6-"}, refuses(CLIPS_CROSSED, fix="Lower the one, or raise the other."), survives="a subclass"),
    *by(
        {"GRPO": "1.17-"},
        refuses(below("top_p", 1), CORRECTED, NO_TOP_K, fix={"top_k": 50}),
        refuses(above("min_p", 0), CORRECTED, NO_TOP_K, fix={"top_k": 50}),
        survives="a subclass",
    ),
    *by(
        {"GRPO": "1.20-"},
        refuses("vllm_structured_outputs_regex", CORRECTED, NO_TOP_K, fix={"top_k": 50}),
        refuses(PENALTY, CORRECTED, fix={_CORRECTION: False}),
        survives="a subclass",
    ),
)
