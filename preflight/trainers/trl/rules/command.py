"""What the scripts behind TRL's commands need, and what they parse and then don't use."""

from __future__ import annotations

import re
from typing import Iterator

from preflight.job.invocation import Refusal
from preflight.job.record import ALL_LINEAR
from preflight.trainers.start import Start, TrainerRule
from preflight.trainers.training_rules import best_metric_is_computed, checkpointing_options_are_json
from preflight.trainers.trl.releases import DROPS_LAUNCHER_OPTIONS, DROPS_MODEL_CONFIG
from preflight.trainers.trl.rules.scope import by, class_at, evaluates, is_command, is_within, listed

_FIRST_RELEASES = {"SFT": "0.8", "DPO": "0.8", "KTO": "0.11", "GRPO": "0.14", "RLOO": "0.22", "Reward": "0.24"}
_NEWEST_COMMAND = "1.10"  # distillation
_SHARDING_OPTIONS = ("accelerate_config", "config_file", "use_deepspeed", "use_fsdp")


def command_exists(start: Start) -> Iterator[Refusal]:
    first = _FIRST_RELEASES.get(class_at(start).name, _NEWEST_COMMAND)
    if not is_within(start, f"{first}-"):
        message = (
            f"`{start.invocation.program}` came with trl {first}, and {start.machine.packages['trl']} is installed."
        )
        yield Refusal("package", message, wants=(f"trl>={first}",))


def model_and_data_are_named(start: Start) -> Iterator[Refusal]:
    program = start.invocation.program
    if not start.has("model_name_or_path") and start.job.model is None:
        yield Refusal("missing", f"`{program}` needs a model.", f"Set {start.setting({'model_name_or_path': 'NAME'})}")
    if not (start.has("dataset_name") or start.has("datasets") or start.job.data) and is_within(start, "0.12-"):
        yield Refusal("missing", f"`{program}` needs a dataset.", f"Set {start.setting({'dataset_name': 'NAME'})}")


def data_is_named_once(start: Start) -> Iterator[Refusal]:
    if start.has("dataset_name") and start.has("datasets"):
        message = "With both dataset_name and datasets, this release loads neither."
        yield Refusal("conflict", message, f"Delete {start.place('dataset_name')}.")


def teacher_is_named(start: Start) -> Iterator[Refusal]:
    if not start.has("teacher_model_name_or_path"):
        fix = f"Set {start.setting({'teacher_model_name_or_path': 'NAME'})}"
        yield Refusal("missing", "Distillation needs a teacher model.", fix)


def rewards_are_named(start: Start) -> Iterator[Refusal]:
    if start.has("reward_model_name_or_path"):
        return
    if is_within(start, "-0.19"):  # reward_funcs is parsed from 0.18, and not passed on
        fix = f"Set {start.setting({'reward_model_name_or_path': 'NAME'})}, or install trl>=0.20 for reward_funcs."
        yield Refusal("missing", "In this release `trl grpo` needs a reward model.", fix)
    elif not start.has("reward_funcs"):
        fix = "Name a function in reward_funcs, as MODULE.FUNCTION, or a model in reward_model_name_or_path."
        doubt = "" if is_within(start, {"GRPO": "1.8-"}) else "it is meant to learn: it runs with rewards of 0"
        yield Refusal("missing", "The job has no reward, so there is nothing to learn from.", fix, fails_if=doubt)


def rewards_can_run(start: Start) -> Iterator[Refusal]:
    functions = listed(start, "reward_funcs")
    if isinstance(start.get("reward_funcs"), str) and "reward_funcs" not in start.invocation.typed:
        message = f"{start.place('reward_funcs')} must be a list: TRL takes each letter of a text for a function."
        yield Refusal("value", message, f"Set {start.setting({'reward_funcs': functions})}")
    checking = next((name for name in functions if name in ("accuracy_reward", "reasoning_accuracy_reward")), None)
    if checking and is_within(start, "0.24-") and start.lacks("math-verify"):
        yield Refusal("package", f"{checking} needs math-verify, which is not installed.", wants=("math-verify",))


def first_evaluation_has_data(start: Start) -> Iterator[Refusal]:
    if start.is_on("eval_on_start") and not evaluates(start):
        message = f"{start.place('eval_on_start')} needs evaluation data, which is loaded only with an eval_strategy."
        yield Refusal("conflict", message, f"Set {start.setting({'eval_strategy': 'epoch'})}, or delete eval_on_start.")


def targets_are_names(start: Start) -> Iterator[Refusal]:
    """Yield a refusal where one text reaches peft, which matches it as a pattern against each module's whole path."""
    targets = listed(start, "lora_target_modules")
    text = str(targets[0]) if len(targets) == 1 and start.is_on("use_peft") else ""
    if text in (ALL_LINEAR, "lm_head") or not re.fullmatch(r"[\w, ]+", text):
        return
    names, place = text.replace(",", " ").split(), start.place("lora_target_modules")
    if len(names) > 1:
        is_typed = "lora_target_modules" in start.invocation.typed
        fix = (
            f"`--lora_target_modules {' '.join(names)}`" if is_typed else start.setting({"lora_target_modules": names})
        )
        yield Refusal("value", f"{place} is one text, which TRL doesn't split, so no module matches it.", f"Set {fix}")
    elif is_within(start, "0.9-1.16"):
        message = (
            f"{place} has one name, which this TRL passes as a pattern for the whole path, so no module matches it."
        )
        yield Refusal("value", message, f"Set {start.setting({'lora_target_modules': f'.*{text}'})}")


def _ignored(keys: tuple[str, ...], needed: str, first: str) -> TrainerRule:
    """Return the rule for keys that are used only from that release. It is a warning, since the job still runs."""

    def rule(start: Start) -> Iterator[Refusal]:
        for key in filter(start.is_on, keys):
            message = f"`{start.invocation.program}` ignores {start.place(key)} before trl {first}."
            yield Refusal("ignored", message, wants=(f"trl>={first}",), fails_if=f"the job needs {needed}")

    return rule


def _of_commands(rule: TrainerRule) -> TrainerRule:
    return lambda start: rule(start) if is_command(start) else ()


def metric_is_computed(start: Start) -> Iterator[Refusal]:
    if class_at(start).name == "SFT" and evaluates(start):
        yield from best_metric_is_computed(start)


_QUANTIZATION = ("load_in_4bit", "load_in_8bit")
RULES = tuple(
    map(
        _of_commands,
        (
            command_exists,
            model_and_data_are_named,
            targets_are_names,
            metric_is_computed,
            checkpointing_options_are_json,
            *by("0.12-", first_evaluation_has_data),
            *by("0.22-0.23", data_is_named_once),
            *by({"Distillation": "1.10-"}, teacher_is_named),
            *by({"GRPO": "0.14-", "RLOO": "0.22-"}, rewards_are_named),
            *by({"GRPO": "0.18-", "RLOO": "0.22-"}, rewards_can_run),
            *by("-1.13", _ignored(("resume_from_checkpoint",), "to resume", "1.14")),
            *by(DROPS_LAUNCHER_OPTIONS, _ignored(_SHARDING_OPTIONS, "that launch", "0.29")),
            *by(DROPS_MODEL_CONFIG, _ignored(_QUANTIZATION, "a quantized model", "1.8")),
        ),
    )
)
