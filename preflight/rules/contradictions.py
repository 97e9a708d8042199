"""Training arguments that `TrainingArguments` or the Trainer refuse together."""

from __future__ import annotations

from typing import Iterator, Tuple

from preflight.base.findings import Finding
from preflight.job.training_arguments import TrainingArguments
from preflight.machine.code import behaves, names
from preflight.rules.common import SOURCES, has_arguments, or_default
from preflight.rules.facts import Facts
from preflight.rules.problem import Problem
from preflight.rules.registry import rule

Refusals = Iterator[Tuple[str, str]]  # what is wrong, and the fix

_DEFAULT_STEPS = 500
_RATIO_SCALE = 1_000_000  # transformers compares ratios of the run at this scale
_FOLLOW_THE_METRIC = ("reduce_lr_on_plateau", "greedy")
_CHANGE_ONE = "Change one of those that the error names."


def _findings(problem: Problem, refusals: Refusals) -> Iterator[Finding]:
    return (problem.finding("error", message, fix) for message, fix in refusals)


ARGUMENT_SCHEDULE = Problem(
    "argument-schedule",
    cause="The settings for evaluating, saving, logging or warm-up don't go together.",
    fix=_CHANGE_ONE,
    log_advice="Evaluating needs an eval_dataset, and load_best_model_at_end a save at an evaluation.",
    sources=SOURCES,
)


@rule(
    ARGUMENT_SCHEDULE,
    title="Evaluation, saving and logging agree",
    applies=has_arguments,
    tags=("arguments",),
    stops="training",
)
def schedules_agree(facts: Facts) -> Iterator[Finding]:
    """This is an error. A key that the config leaves out has transformers' default.

    With `load_best_model_at_end`, saving and evaluation must have the same strategy, and `save_steps` must be a
    multiple of `eval_steps`.
    """
    yield from _findings(ARGUMENT_SCHEDULE, _steps(facts))
    yield from _findings(ARGUMENT_SCHEDULE, _best_model(facts))


def _steps(facts: Facts) -> Refusals:
    given = facts.job.arguments
    if given.logging.steps == 0:
        if given.logging.strategy == "steps":
            yield "logging_steps is 0, and logging by steps needs more.", 'Raise it, or set logging_strategy to "no".'
        elif given.evaluation.strategy == "steps" and not given.evaluation.steps:
            yield "Evaluation by steps needs non-zero eval_steps or logging_steps.", "Set eval_steps."
    for action, (strategy, steps, _) in (
        ("eval", given.evaluation),
        ("save", given.saving),
        ("logging", given.logging),
    ):
        if strategy == "steps" and steps and steps > 1 and steps % 1:
            yield f"{action}_steps is {steps:g}, and above 1 it must be a whole number.", f"Set it to {steps:.0f}."
    if not 0 <= (given.warmup_ratio or 0) <= 1:
        yield "warmup_ratio must lie between 0 and 1.", "Give a fraction of the run, or use warmup_steps."
    if (given.warmup_steps or 0) % 1 and behaves(facts.machine, "refuses-fractional-warmup"):
        yield "warmup_steps must be a whole number in this transformers.", "Give a fraction of the run as warmup_ratio."
    scheduler = given.scheduler
    if scheduler in _FOLLOW_THE_METRIC and given.evaluation.strategy == "no":
        yield f"lr_scheduler_type {scheduler} needs evaluation, which is off.", f'Set {_eval_key(facts)} to "steps".'


def _best_model(facts: Facts) -> Refusals:
    given = facts.job.arguments
    evaluates, saves = given.evaluation.strategy, given.saving.strategy
    if not given.load_best_model_at_end:
        has_metric = given.has_best_metric or given.scheduler in _FOLLOW_THE_METRIC
        if saves == "best" and not has_metric and behaves(facts.machine, "refuses-best-without-metric"):
            yield 'save_strategy "best" needs metric_for_best_model.', 'Set metric_for_best_model to "eval_loss".'
    elif saves not in ("best", evaluates):
        key = _eval_key(facts)
        message = (
            f"load_best_model_at_end needs the save and eval strategies to match, and {key} is {evaluates[:20]!r} while"
            f" save_strategy is {saves[:20]!r}."
        )
        yield message, f"Set {key} and save_strategy to the same value, or turn load_best_model_at_end off."
    elif saves == "steps":
        logging_steps = or_default(given.logging.steps, facts.job.trainer_spec.default_logging_steps or 0)
        eval_steps, save_steps = given.evaluation.steps or logging_steps, or_default(given.saving.steps, _DEFAULT_STEPS)
        if eval_steps > 0 and not _is_multiple(save_steps, eval_steps):
            message = (
                f"load_best_model_at_end needs save_steps ({save_steps:g}) to be a round multiple of eval_steps"
                f" ({eval_steps:g})."
            )
            yield message, f"Set save_steps to {eval_steps:g} or a multiple of it."


def _is_multiple(save_steps: float, eval_steps: float) -> bool:
    are_ratios = save_steps < 1 and eval_steps < 1
    scaled = are_ratios and (save_steps * _RATIO_SCALE) % (eval_steps * _RATIO_SCALE) == 0
    return save_steps % eval_steps == 0 or scaled


def _eval_key(facts: Facts) -> str:
    fields = names(facts.machine, "transformers", "arguments")
    return "evaluation_strategy" if fields and "eval_strategy" not in fields else "eval_strategy"


ARGUMENT_CONFLICT = Problem(
    "argument-conflict",
    cause="Two training arguments exclude each other, or one needs another.",
    fix=_CHANGE_ONE,
    sources=SOURCES,
)


@rule(
    ARGUMENT_CONFLICT,
    title="No two training arguments conflict",
    applies=has_arguments,
    tags=("arguments",),
    stops="training",
)
def arguments_agree(facts: Facts) -> Iterator[Finding]:
    """This is an error, for the pairs that transformers or torch refuse.

    Among them: fp16 with bf16; prefetching or persistent workers without workers; FSDP with DeepSpeed; FSDP's own
    checkpointing with the Trainer's; `save_only_model` or `auto_find_batch_size` with a sharded model; GaLore or APOLLO
    without targets, or layer-wise with accumulation or several GPUs.
    """
    given = facts.job.arguments
    for refusals in (_precision(given), _workers(given), _fsdp(facts), _sharded(facts), _low_rank_optimizer(facts)):
        yield from _findings(ARGUMENT_CONFLICT, refusals)


ARGUMENT_IS_TEXT = Problem(
    "argument-is-text",
    cause="The optimizer got a number as text. YAML reads 1e-4 as text, since it has no decimal point.",
    fix="Write the learning rate as 0.0001 or 1.0e-4, without quotes.",
    sources=SOURCES,
)


@rule(
    ARGUMENT_IS_TEXT,
    title="The optimizer's numbers are numbers",
    applies=lambda facts: has_arguments(facts) and not facts.job.invocation.program,  # a trainer's parser is known
    tags=("arguments",),
    stops="training",
)
def numbers_are_numbers(facts: Facts) -> Iterator[Finding]:
    """This is a warning, since a script may convert the value before torch refuses it."""
    given = facts.job.arguments
    for key in given.quoted_numbers:
        value = getattr(given, key)
        message = f"{key} is text, not a number. Unless the script converts it, making the optimizer would fail."
        plain = f"{value:.20f}".rstrip("0") if "e" in str(value) else value  # YAML reads 1e-05 as text too
        yield ARGUMENT_IS_TEXT.finding(
            "warning", message, f"Write it as {plain}, without quotes.", fails_if="the script passes the text on"
        )


def _precision(given: TrainingArguments) -> Refusals:
    for fp16, bf16 in (("fp16", "bf16"), ("fp16_full_eval", "bf16_full_eval")):
        if getattr(given, fp16) and getattr(given, bf16):
            message = f"{fp16} and {bf16} are both on, and transformers takes at most one."
            yield message, f"Turn {fp16} off, or {bf16} on a card older than Ampere."


def _workers(given: TrainingArguments) -> Refusals:
    if not given.dataloader_num_workers:
        needing = ["dataloader_prefetch_factor"] if given.dataloader_prefetch_factor is not None else []
        needing += ["dataloader_persistent_workers"] if given.dataloader_persistent_workers else []
        if needing:
            keys = " and ".join(needing)
            yield (
                f"{keys} can be set only with workers, and dataloader_num_workers is 0.",
                f"Raise it, or delete {keys}.",
            )


def _fsdp(facts: Facts) -> Refusals:
    job, given = facts.job, facts.job.arguments
    if not given.fsdp:
        return
    options, config = given.fsdp, given.fsdp_config
    if job.deepspeed or given.names_deepspeed:
        yield "fsdp and deepspeed are both set, and the Trainer can't use them together.", "Delete one of them."
    if behaves(facts.machine, "refuses-lone-fsdp-offload"):
        if options == {"offload"}:
            yield "fsdp offload can't work on its own.", 'Set fsdp to "full_shard offload".'
        if {"full_shard", "shard_grad_op"} <= options:
            yield "fsdp has both full_shard and shard_grad_op.", "Keep one of them."
    is_double = config.get("activation_checkpointing") == "true" and given.gradient_checkpointing
    if is_double and behaves(facts.machine, "refuses-double-checkpointing"):
        message = "activation_checkpointing in fsdp_config and gradient_checkpointing can't both be on."
        yield message, "Turn gradient_checkpointing off."
    is_sharded = config.get("state_dict_type") == "sharded_state_dict"
    if is_sharded and given.save_only_model and behaves(facts.machine, "refuses-only-model-when-sharded"):
        yield "save_only_model can't be used with FSDP's SHARDED_STATE_DICT.", "Turn save_only_model off."


def _sharded(facts: Facts) -> Refusals:
    machine, job, given = facts.machine, facts.job, facts.job.arguments
    uses_deepspeed = bool(job.deepspeed) or job.strategy in ("zero1", "zero2", "zero3")
    is_only_best = given.save_only_model and given.load_best_model_at_end
    is_refused = job.strategy == "fsdp" and behaves(machine, "refuses-only-model-with-best")
    if is_only_best and (uses_deepspeed or is_refused):  # older releases fail under DeepSpeed too, after training
        wrapper = "DeepSpeed" if uses_deepspeed else "FSDP"
        yield f"{wrapper} can't be used with both save_only_model and load_best_model_at_end.", "Turn one of them off."
    searches = given.auto_find_batch_size and job.strategy == "zero3" and not job.is_assumed("strategy")
    if searches and behaves(machine, "refuses-batch-search-with-zero3"):
        yield "auto_find_batch_size isn't supported with DeepSpeed ZeRO-3.", "Turn auto_find_batch_size off."


def _low_rank_optimizer(facts: Facts) -> Refusals:
    job = facts.job
    if not job.trains or not job.optim.startswith(("galore_", "apollo_")) or "optimizer" in job.deepspeed:
        return
    if job.arguments.choices.get("optim") and not job.arguments.has_optimizer_targets:
        yield f"{job.optim} needs optim_target_modules.", 'Set optim_target_modules, such as ["attn", "mlp"].'
    if job.optim.endswith("_layerwise") and (job.grad_accum > 1 or (job.gpus > 1 and job.strategy == "ddp")):
        message = f"The layer-wise {job.optim} supports neither gradient accumulation nor DDP."
        yield message, f"Set optim (--optim) to {job.optim.rpartition('_')[0]}."
