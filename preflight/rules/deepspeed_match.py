"""The values of a DeepSpeed config that must equal the Trainer's, or be "auto"."""

from __future__ import annotations

from math import isfinite
from typing import Any, Iterator, Mapping, NamedTuple

from preflight.job.record import Job
from preflight.job.settings import AUTO
from preflight.job.values import number_in
from preflight.rules.common import or_default
from preflight.rules.facts import Facts

# DeepSpeed's key, then the Trainer's argument and its default.
_NUMBERS = {
    "gradient_clipping": ("max_grad_norm", 1.0),
    "optimizer.params.lr": ("learning_rate", 5e-5),
    "optimizer.params.eps": ("adam_epsilon", 1e-8),
    "optimizer.params.weight_decay": ("weight_decay", 0.0),
    "scheduler.params.warmup_max_lr": ("learning_rate", 5e-5),
}


class Pair(NamedTuple):
    key: str  # DeepSpeed's, with dots
    argument: str
    value: object  # the Trainer's
    is_given: bool  # else it is only a default, which the command line may override


def value_at(config: Mapping[str, Any], key: str) -> Any:
    value: Any = config
    for part in key.split("."):
        value = value.get(part) if isinstance(value, Mapping) else None
    return value


def mismatches(facts: Facts) -> Iterator[Pair]:
    """Yield the values that differ from the Trainer's.

    If its arguments are unknown, only a string is certain to differ, since it never equals a number or a boolean.
    """
    job = facts.job
    for pair in _pairs(facts):
        found = value_at(job.deepspeed, pair.key)
        if found in (None, AUTO):
            continue
        if isinstance(found, str):
            yield pair._replace(is_given=True)
        elif found != pair.value and (pair.is_given or job.arguments.keys):
            yield pair


def _pairs(facts: Facts) -> Iterator[Pair]:
    job, given = facts.job, facts.job.arguments
    yield from _batch(facts)
    for key, (argument, default) in _NUMBERS.items():
        yield _pair(job, key, argument, default)
    betas = [or_default(given.adam_beta1, 0.9), or_default(given.adam_beta2, 0.999)]
    yield Pair(
        "optimizer.params.betas", "adam_beta1 and adam_beta2", betas, None not in (given.adam_beta1, given.adam_beta2)
    )
    if (given.warmup_steps or 0) >= 1 or not (given.warmup_steps or given.warmup_ratio):
        yield _pair(job, "scheduler.params.warmup_num_steps", "warmup_steps", 0)
    if (given.max_steps or 0) > 0:
        yield _pair(job, "scheduler.params.total_num_steps", "max_steps", 0)

    is_flag, is_in_file = _is_flag(job, "mixed_precision"), bool(given.fp16 or given.bf16)
    if job.trainer_spec.chooses_bf16 and given.bf16 is None and not (is_in_file or is_flag):
        return  # by its release, or by the card
    for half, in_file, in_evaluation in (
        ("fp16", given.fp16, given.fp16_full_eval),
        ("bf16", given.bf16, given.bf16_full_eval),
    ):
        is_used = job.mixed_precision == half if is_flag else bool(in_file)
        yield Pair(f"{half}.enabled", half, is_used or in_evaluation, is_flag or is_in_file or in_file is not None)


def _pair(job: Job, key: str, argument: str, default: float) -> Pair:
    value = getattr(job.arguments, argument)
    return Pair(key, argument, or_default(value, default), value is not None)


def _number(config: Mapping[str, Any], key: str, default: float) -> float:
    value = number_in(config.get(key))
    return value if isfinite(value) else default


def _batch(facts: Facts) -> Iterator[Pair]:
    job = facts.job
    micro = _count(job, "train_micro_batch_size_per_gpu", "batch_size", "per_device_train_batch_size", 8)
    steps = _count(job, "gradient_accumulation_steps", "grad_accum", "gradient_accumulation_steps", 1)
    yield steps
    if job.arguments.auto_find_batch_size:
        return
    yield micro

    # Each factor is the config's own where it has one, so that one wrong number is one mismatch.
    ranks = _number(facts.machine.env, "WORLD_SIZE", job.gpus)
    size = facts.machine.env.get("WORLD_SIZE")
    total, is_given = ranks, size.isdecimal() if size else not job.is_assumed("gpus")
    for factor in (micro, steps):
        own = _number(job.deepspeed, factor.key, 0)
        total *= own or float(str(factor.value))
        is_given = is_given and (factor.is_given or own > 0)
    yield Pair("train_batch_size", f"batch size x accumulation x {ranks:g} GPUs", total, is_given)


def _count(job: Job, key: str, setting: str, argument: str, default: int) -> Pair:
    """Return the Trainer's value for a DeepSpeed key.

    The job's own value may have come from the DeepSpeed config, so it counts only where a flag gave it.
    """
    if _is_flag(job, setting):
        return Pair(key, argument, getattr(job, setting), True)
    return _pair(job, key, argument, default)


def _is_flag(job: Job, setting: str) -> bool:
    return setting in job.origins and job.origins[setting].kind == "flag"
