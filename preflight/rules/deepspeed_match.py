"""The values of a DeepSpeed config that must equal the Trainer's, or be "auto"."""

from __future__ import annotations

from typing import Any, Iterator, Mapping, NamedTuple

from preflight.job.record import Job
from preflight.job.settings import AUTO
from preflight.rules.facts import Facts
from preflight.rules.train_args import is_on, number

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
        elif found != pair.value and (pair.is_given or job.train_args):
            yield pair


def _pairs(facts: Facts) -> Iterator[Pair]:
    job, given = facts.job, facts.job.train_args
    yield from _batch(facts)
    for key, (argument, default) in _NUMBERS.items():
        yield Pair(key, argument, number(given, argument, default), given.get(argument) is not None)
    betas = [number(given, "adam_beta1", 0.9), number(given, "adam_beta2", 0.999)]
    yield Pair("optimizer.params.betas", "adam_beta1 and adam_beta2", betas, {"adam_beta1", "adam_beta2"} <= {*given})
    steps = number(given, "warmup_steps", 0)
    if steps >= 1 or not (steps or number(given, "warmup_ratio", 0)):
        yield Pair("scheduler.params.warmup_num_steps", "warmup_steps", steps, given.get("warmup_steps") is not None)
    if number(given, "max_steps", 0) > 0:
        yield Pair("scheduler.params.total_num_steps", "max_steps", number(given, "max_steps", 0), True)

    in_file = [half for half in ("fp16", "bf16") if is_on(given, half)]
    picks_bf16 = job.trainer in ("trl", "axolotl") and str(given.get("bf16")).lower() in ("none", AUTO)
    if picks_bf16 and not in_file and not _is_flag(job, "mixed_precision"):
        return  # by its release, or by the card
    for half in ("fp16", "bf16"):
        is_said = _is_flag(job, "mixed_precision")
        is_used = job.mixed_precision == half if is_said else half in in_file
        is_certain = is_said or given.get(half) is not None or bool(in_file)
        yield Pair(f"{half}.enabled", half, is_used or is_on(given, f"{half}_full_eval"), is_certain)


def _batch(facts: Facts) -> Iterator[Pair]:
    job = facts.job
    micro = _count(job, "train_micro_batch_size_per_gpu", "batch_size", "per_device_train_batch_size", 8)
    steps = _count(job, "gradient_accumulation_steps", "grad_accum", "gradient_accumulation_steps", 1)
    yield steps
    if is_on(job.train_args, "auto_find_batch_size"):
        return
    yield micro

    # Each factor is the config's own where it has one, so that one wrong number is one mismatch.
    ranks = number(facts.machine.env, "WORLD_SIZE", job.gpus)
    total, is_given = ranks, not job.is_assumed("gpus") or "WORLD_SIZE" in facts.machine.env
    for factor in (micro, steps):
        own = number(job.deepspeed, factor.key, 0)
        total *= own or float(str(factor.value))
        is_given = is_given and (factor.is_given or own > 0)
    yield Pair("train_batch_size", f"batch size x accumulation x {ranks:g} GPUs", total, is_given)


def _count(job: Job, key: str, setting: str, argument: str, default: int) -> Pair:
    """Return the Trainer's value for a DeepSpeed key.

    The job's own value may have come from the DeepSpeed config, so it counts only where a flag gave it.
    """
    if _is_flag(job, setting):
        return Pair(key, argument, getattr(job, setting), True)
    return Pair(key, argument, number(job.train_args, argument, default), job.train_args.get(argument) is not None)


def _is_flag(job: Job, setting: str) -> bool:
    return setting in job.origins and job.origins[setting].kind == "flag"
