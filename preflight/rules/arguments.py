"""Whether this release takes the job's training arguments, and has the packages that they name."""

from __future__ import annotations

from typing import Collection, Iterator

from preflight.base.findings import Finding, Severity, Skip
from preflight.base.versions import release
from preflight.job.wording import in_own_words
from preflight.libraries.facts import names_in_any, nearest_requirement, versions_with
from preflight.machine.code import names
from preflight.machine.packages import presence
from preflight.rules.common import SOURCES, has_arguments, library
from preflight.rules.facts import Facts
from preflight.rules.problem import Problem
from preflight.rules.registry import rule
from preflight.trainers.spec import TRAINING_ARGUMENTS

# A key that went, and the one that took its value as it is.
_RENAMED = {
    "evaluation_strategy": "eval_strategy",
    "max_seq_length": "max_length",
    "no_cuda": "use_cpu",
    "per_gpu_eval_batch_size": "per_device_eval_batch_size",
    "per_gpu_train_batch_size": "per_device_train_batch_size",
    "push_to_hub_model_id": "hub_model_id",
    "push_to_hub_token": "hub_token",
    "torchdynamo": "torch_compile_backend",
    "use_liger": "use_liger_kernel",
    "warmup_ratio": "warmup_steps",
    "xpu_backend": "ddp_backend",
}
_OLDER_NAMES = {new: old for old, new in _RENAMED.items()}
_REPLACED = {
    "adafactor": 'optim="adafactor"',
    "dispatch_batches": "dispatch_batches in accelerator_config",
    "fsdp_min_num_params": "min_num_params in fsdp_config",
    "fsdp_transformer_layer_cls_to_wrap": "transformer_layer_cls_to_wrap in fsdp_config",
    "group_by_length": 'train_sampling_strategy="group_by_length"',
    "include_inputs_for_metrics": 'include_for_metrics=["inputs"]',
    "include_tokens_per_second": "include_num_input_tokens_seen",
    "logging_dir": "the variable TENSORBOARD_LOGGING_DIR",
    "sharded_ddp": "fsdp",
    "split_batches": "split_batches in accelerator_config",
}
# Scripts had keys of these names before the libraries did.
_SCRIPTS_OWN = ("project", "use_cache", "trust_remote_code", "chat_template_path", "eos_token", "pad_token")

# The topic that lists each key's values.
_VALUE_TOPICS = {
    "lr_scheduler_type": "lr_scheduler_type",
    "eval_strategy": "eval_strategy",
    "evaluation_strategy": "eval_strategy",
    "logging_strategy": "eval_strategy",
    "save_strategy": "save_strategy",
    "report_to": "report_to",
}
_OPTIMIZER_SUCCESSORS = {"adamw_hf": "adamw_torch", "adamw_apex_fused": "adamw_torch_fused"}
# By how the optimizer's name starts. bitsandbytes is among the libraries that a job needs.
_OPTIMIZER_PACKAGES = {
    "adalomo": "lomo-optim",
    "adamw_torch_4bit": "torchao",
    "adamw_torch_8bit": "torchao",
    "apollo_": "apollo-torch",
    "galore_": "galore-torch",
    "grokadamw": "grokadamw",
    "lomo": "lomo-optim",
    "schedule_free_": "schedulefree",
    "stable_adamw": "torch-optimi",
}
# The distributions that serve each `report_to`, the usual one first.
_REPORTER_PACKAGES = {
    "clearml": ("clearml",),
    "codecarbon": ("codecarbon",),
    "comet_ml": ("comet-ml",),
    "dagshub": ("dagshub",),
    "dvclive": ("dvclive",),
    "mlflow": ("mlflow", "mlflow-skinny"),
    "neptune": ("neptune", "neptune-client"),
    "swanlab": ("swanlab",),
    "tensorboard": ("tensorboard", "tensorboardx", "tb-nightly", "tensorflow"),
    "trackio": ("trackio",),
    "wandb": ("wandb",),
}


ARGUMENT_REMOVED = Problem(
    "argument-removed",
    cause="The installed release doesn't have this argument: it was renamed or removed, or came later.",
    fix=(
        "Rename or drop it (evaluation_strategy is now eval_strategy, tokenizer processing_class, max_seq_length "
        "max_length)."
    ),
    log_advice="`preflight check --config FILE` checks every key.",
)
ARGUMENT_TOO_NEW = Problem(
    "argument-too-new",
    cause="Only later releases than the installed one have this argument.",
    fix="Upgrade the library, or use the argument's older name.",
)


@rule(
    ARGUMENT_REMOVED,
    ARGUMENT_TOO_NEW,
    title="This release takes every training argument",
    applies=has_arguments,
    tags=("arguments",),
    stops="training",
)
def keys_are_taken(facts: Facts) -> Iterator[Finding | Skip]:
    """Both are errors, for the keys of `TrainingArguments` and, under TRL, of `SFTConfig` or `DPOConfig`.

    A check tells the two apart, while a log shows either as `argument-removed`. A key that no release ever had is
    assumed to be the script's own.
    """
    yield from (result for _, result in _judged_keys(facts))


def _judged_keys(facts: Facts) -> Iterator[tuple[str, Finding | Skip]]:
    machine, job = facts.machine, facts.job
    trainer = job.trainer_spec
    classes = [*TRAINING_ARGUMENTS, *filter(None, [trainer.argument_classes.get(job.objective)])]
    fields = {(package, topic): names(machine, package, topic) for package, topic in classes}
    taken = {key for known in fields.values() for key in known or ()}
    taken.update(_SCRIPTS_OWN, trainer.own_arguments)
    taken.update((trainer.script_arguments and names(machine, *trainer.script_arguments)) or ())

    for package in dict.fromkeys(package for (package, _), known in fields.items() if known is None):
        yield "", ARGUMENT_REMOVED.skip(f"the arguments of {library(facts, package)} are unknown")
    for key in job.arguments.keys:
        owners = [owner for owner in classes if key not in taken and key in names_in_any(*owner)]
        if owners and all(fields[owner] for owner in owners) and not _is_tolerated(facts, key):
            yield key, _foreign_key(facts, key, *owners[-1], taken)


def _is_tolerated(facts: Facts, key: str) -> bool:
    """Return whether the trainer's own parser takes the key, or passes over it."""
    if not facts.job.invocation.keys:
        return False
    from preflight.trainers.parsing.rules import tolerated_keys
    from preflight.trainers.start import Start

    return key in tolerated_keys(Start(facts.job, facts.machine, facts.model))


def reported_keys(facts: Facts) -> set[str]:
    """Return the keys whose name or value a rule of this module reports."""
    judged = (*_judged_keys(facts), *_unknown_values(facts)) if has_arguments(facts) else ()
    has_bad_optimizer = _has_optimizer(facts) and any(isinstance(one, Finding) for one in optimizer_is_known(facts))
    return {key for key, _ in judged} | ({"optim"} if has_bad_optimizer else set())


def _foreign_key(facts: Facts, key: str, package: str, topic: str, taken: Collection[str]) -> Finding:
    having = versions_with(package, topic, key)
    wanted = nearest_requirement(package, having, facts.machine.release_of(package)) or package
    sources = (f"https://pypi.org/project/{package}/",)
    if not _is_later(facts, package, having):
        message = f"{key} was removed, and {library(facts, package)} refuses it as unknown; {wanted} takes it."
        fix = f"Delete {key}."
        if _RENAMED.get(key) in taken:
            fix = f"Rename {key} to {_RENAMED[key]}."
        elif key in _REPLACED:
            fix = f"Delete {key}; where it was on, use {_REPLACED[key]}."
        return ARGUMENT_REMOVED.finding("error", message, fix, sources=sources)
    message = f"{key} is too new for {library(facts, package)}, which refuses it as unknown; it needs {wanted}."
    if _OLDER_NAMES.get(key) in taken:
        return ARGUMENT_TOO_NEW.finding("error", message, f"Rename {key} to {_OLDER_NAMES[key]}.", sources=sources)
    return ARGUMENT_TOO_NEW.finding("error", message, sources=sources, wants=(wanted,))


def _is_later(facts: Facts, package: str, having: Collection[str]) -> bool:
    return any((release(version) or ()) > (facts.machine.release_of(package) or ()) for version in having)


ARGUMENT_VALUE_UNKNOWN = Problem(
    "argument-value-unknown",
    cause="A strategy, a scheduler or report_to has a name that this transformers doesn't know.",
    fix="Choose one of the names that the error lists.",
    sources=SOURCES,
)


@rule(
    ARGUMENT_VALUE_UNKNOWN,
    title="This release knows each strategy and scheduler",
    applies=has_arguments,
    tags=("arguments",),
    stops="training",
)
def values_are_known(facts: Facts) -> Iterator[Finding]:
    """This is an error. Where a later release has the name, the fix installs that release."""
    yield from (finding for _, finding in _unknown_values(facts))


def _unknown_values(facts: Facts) -> Iterator[tuple[str, Finding]]:
    for key, topic in _VALUE_TOPICS.items():
        known = names(facts.machine, "transformers", topic)
        for value in facts.job.arguments.choices.get(key, ()):
            if known and value not in known and not (key == "report_to" and value in ("all", "none")):
                yield key, _unknown_value(facts, ARGUMENT_VALUE_UNKNOWN, key, topic, value, known)


OPTIMIZER_UNKNOWN = Problem(
    "optimizer-unknown",
    cause="This transformers has no optimizer of that name. adamw_hf was removed in 4.50.",
    fix='Use optim="adamw_torch".',
    sources=SOURCES,
)


@rule(
    OPTIMIZER_UNKNOWN,
    title="transformers has the optimizer",
    applies=lambda facts: _has_optimizer(facts),
    tags=("arguments",),
    stops="training",
)
def optimizer_is_known(facts: Facts) -> Iterator[Finding | Skip]:
    """This is an error, whether the name is too old, too new or was never valid."""
    job, known = facts.job, names(facts.machine, "transformers", "optim")
    # The flag forgives spellings that transformers doesn't.
    as_written = job.arguments.choices.get("optim", ()) if job.origins["optim"].kind != "flag" else ()
    name = next(filter(None, as_written), job.optim)
    if known is None:
        yield OPTIMIZER_UNKNOWN.skip(f"the optimizers of {library(facts, 'transformers')} are unknown")
    elif name not in known:
        finding = _unknown_value(facts, OPTIMIZER_UNKNOWN, "optim", "optim", name, known)
        successor = _OPTIMIZER_SUCCESSORS.get(job.optim, job.optim)
        fix = in_own_words(job, {"optim": successor}) or f"Set optim (--optim) to {successor}."
        yield finding._replace(fix=fix, wants=()) if successor in known else finding


def _has_optimizer(facts: Facts) -> bool:
    job = facts.job
    is_given = "optim" in job.origins and job.origins["optim"].is_given
    return is_given and job.trains and job.trainer_spec.takes_training_arguments


def _unknown_value(facts: Facts, problem: Problem, key: str, topic: str, value: str, known: Collection[str]) -> Finding:
    having = versions_with("transformers", topic, value)
    wanted = nearest_requirement("transformers", having, facts.machine.release_of("transformers"))
    message = f"{value[:60]!r} is not a valid {key} in {library(facts, 'transformers')}"
    if wanted and _is_later(facts, "transformers", having):
        return problem.finding("error", f"{message}; it needs {wanted}.", wants=(wanted,))
    from difflib import get_close_matches

    nearest = get_close_matches(value[:60].lower(), known, n=1) or sorted(known)
    ending = ", which removed it." if wanted else "."
    return problem.finding("error", message + ending, f"Set {key} to {' or '.join(nearest)}.")


OPTIMIZER_PACKAGE_MISSING = Problem(
    "optimizer-package-missing",
    cause="The optimizer comes from a package that is not installed.",
    fix='Install the package that the error names, or use optim="adamw_torch".',
    sources=SOURCES,
)
REPORTER_MISSING = Problem(
    "reporter-missing",
    cause="report_to names a logger that is not installed.",
    fix='Install it, or set report_to="none".',
    sources=SOURCES,
)


@rule(
    OPTIMIZER_PACKAGE_MISSING,
    REPORTER_MISSING,
    title="The optimizer's and the loggers' packages are installed",
    applies=lambda facts: facts.job.trains and presence(facts.machine, "transformers") is not False,
    blocked_by=("optimizer-unknown",),
    tags=("arguments",),
    stops="training",
)
def packages_are_installed(facts: Facts) -> Iterator[Finding]:
    """Both are errors, or warnings in a plan for an assumed GPU."""
    machine, job = facts.machine, facts.job
    severity: Severity = "warning" if machine.gpu_assumed else "error"
    for start, package in _OPTIMIZER_PACKAGES.items():
        if job.optim.startswith(start) and "optimizer" not in job.deepspeed and presence(machine, package) is False:
            message = f"The optimizer {job.optim} needs {package}, which is not installed."
            yield OPTIMIZER_PACKAGE_MISSING.finding(severity, message, wants=(package,))
    for reporter in job.arguments.choices.get("report_to", ()):
        packages = _REPORTER_PACKAGES.get(reporter)
        if packages and all(presence(machine, package) is False for package in packages):
            message = (
                f"report_to names {reporter}, and {packages[0]} is not installed, so the Trainer would refuse to start."
                ' With report_to "none" it needs no logger.'
            )
            yield REPORTER_MISSING.finding(severity, message, wants=packages[:1])
