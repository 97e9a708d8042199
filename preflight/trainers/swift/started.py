"""What ms-swift works out first as it starts: its command, its task, its release, its processes and their cards."""

from __future__ import annotations

import re
from functools import wraps
from typing import Iterable, Sequence

from preflight.base.versions import Release
from preflight.job.formats.reading import value_in
from preflight.job.invocation import Refusal
from preflight.machine.visible import VARIABLE
from preflight.trainers.start import Start, TrainerRule, UnknownValueError
from preflight.trainers.swift.keys import words_in
from preflight.trainers.swift.megatron import MEGATRON_KEYS

PACKAGE = "ms-swift"
NEWEST_READ = (4, 6)
# ms-swift's own list of models gives each of these kinds its task.
_MODELS_WITH_A_TASK = r"embed|rerank|reward|\bp?rm\b|\bgte\b|bert"


def since(start: Start, *release: int) -> bool:
    return start.at_least(PACKAGE, *release)


def between(start: Start, first: Release, past_last: Release) -> bool:
    return since(start, *first) and not since(start, *past_last)


def words(start: Start, key: str) -> list[str]:
    return words_in(start.get(key))


def first_on(start: Start, *keys: str) -> str:
    """Return the first of these keys that is on, or ""."""
    return next(filter(start.is_on, keys), "")


def megatron_key(start: Start) -> str:
    return next((row.name for row in MEGATRON_KEYS if row.name in start.invocation.keys), "")


def is_megatron(start: Start) -> bool:
    program = start.invocation.program
    return program.startswith("megatron") if program else bool(megatron_key(start))


def rlhf_type(start: Start) -> str:
    """Return the kind of alignment, or "" for `sft` and `pt`."""
    program = start.invocation.program
    if program:
        return start.word("rlhf_type", "dpo") if program.endswith("rlhf") else ""
    return start.word("rlhf_type")


def task(start: Start) -> str:
    """Return its rlhf_type, or else its task_type."""
    if named := rlhf_type(start) or start.word("task_type"):
        return named
    if not start.invocation.program or model_decides_task(start):  # a config alone may be for `swift rlhf`
        raise UnknownValueError("task_type")
    return "seq_cls" if start.has("num_labels") else "causal_lm"


def model_decides_task(start: Start) -> bool:
    name = (start.job.model or "").replace("\\", "/").rstrip("/").rpartition("/")[2]
    return bool(re.search(_MODELS_WITH_A_TASK, name.lower().replace("_", "-")))


def tuner_key(start: Start) -> str:
    given = (key for key in ("train_type", "tuner_type") if key in start.invocation.keys)
    return next(given, "tuner_type" if since(start, 4) else "train_type")


def tuner(start: Start) -> str:
    return start.word(tuner_key(start), "lora")


def liger_key(start: Start) -> str:
    """Return the key that turns Liger on, or ""."""
    return first_on(start, "use_liger_kernel", "use_liger")


def has_plugins(start: Start) -> bool:
    """Return whether the user's own code may add names to ms-swift's lists."""
    return start.has("external_plugins") or start.has("custom_register_path")


def has_validation_set(start: Start) -> bool:
    if start.has("val_dataset") or start.has("cached_val_dataset") or start.has("eval_dataset"):
        return True
    ratio = start.number("split_dataset_ratio", 0 if since(start, 3, 6) else 0.01)
    return ratio > 0 and start.has("dataset") and not start.is_on("streaming")


def eval_strategy(start: Start) -> str:
    """Return when it evaluates. By default that is whenever it saves, if it has rows for that."""
    strategy = start.word("eval_strategy") or start.word("save_strategy", "steps")
    return strategy if strategy != "false" and has_validation_set(start) else "no"


def variable(start: Start, name: str) -> str | None:
    """Return a variable of the command, or else of the config's ENV section."""
    in_config = value_in(start.invocation.values, f"ENV.{name}")
    value = start.invocation.variables.get(name, in_config)
    if value == "":
        raise UnknownValueError(name)
    return None if value is None else str(value)


def local_processes(start: Start) -> int:
    job, launcher = start.job, start.invocation.launcher
    is_alone = launcher == "python" or not (launcher or variable(start, "NPROC_PER_NODE"))
    if not launcher:
        variable(start, "NNODES")  # where a platform sets that, it may set both
    if start.invocation.program and is_alone and job.origins["gpus"].kind != "flag" and not start.is_on("use_ray"):
        return 1
    if job.is_assumed("gpus") or start.is_on("use_ray"):
        raise UnknownValueError("NPROC_PER_NODE")
    return 1 if job.device_map and not job.strategy else job.gpus


def all_processes(start: Start) -> int:
    machines = variable(start, "NNODES") or "1"
    if (size := start.machine.env.get("WORLD_SIZE", "")).isdecimal():
        return int(size)
    if not machines.isdecimal():
        raise UnknownValueError("NNODES")
    return max(int(machines), 1) * local_processes(start)


def process_guess(start: Start) -> str:
    """Return the guess behind the number of processes. Another launcher may have machines that we don't see."""
    if all_processes(start) != local_processes(start):
        return "every machine starts as many processes"
    is_its_own = start.invocation.program and start.invocation.launcher in ("", "python")
    return "" if is_its_own else "the job runs on one machine"


def cards(start: Start) -> int:
    """Return the number of cards that ms-swift shares out among its processes."""
    is_picked_by_shell = any(skip.id == "command" for skip in start.machine.skipped)
    if not start.invocation.program or is_picked_by_shell or start.job.origins["gpus"].kind == "flag":
        raise UnknownValueError(VARIABLE)
    if variable(start, "SWIFT_SINGLE_DEVICE_MODE") == "1":
        return local_processes(start)
    visible, listed = len(start.cards), variable(start, VARIABLE)
    return min(visible, len(listed.split(","))) if listed and VARIABLE not in start.machine.env else visible


def cards_per_process(start: Start) -> int:
    """Return the number of cards over which each process splits the model."""
    return cards(start) // local_processes(start)


def accumulation(start: Start) -> int:
    """Return the steps of gradient accumulation. By default, they make a step of 16 rows."""
    if start.has("gradient_accumulation_steps"):
        return int(start.number("gradient_accumulation_steps"))
    if not since(start, 3, 2, 2) or (rlhf_type(start) == "grpo" and since(start, 3, 7)):
        return 1
    return -(-16 // (batch_size(start) * all_processes(start)))


def batch_size(start: Start, key: str = "per_device_train_batch_size") -> int:
    return max(int(start.number(key, 1)), 1)


def unless_megatron(*rules: TrainerRule) -> Sequence[TrainerRule]:
    """Return the rules, left out for Megatron-SWIFT and for ms-swift 2, which are other programs."""

    def guarded(rule: TrainerRule) -> TrainerRule:
        @wraps(rule)
        def run(start: Start) -> Iterable[Refusal]:
            return rule(start) if since(start, 3) and not is_megatron(start) else ()

        return run

    return tuple(map(guarded, rules))
