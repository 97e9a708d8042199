"""What transformers' Trainer refuses, whichever trainer builds on it. Each trainer passes its own keys."""

from __future__ import annotations

import os
import re
from typing import Callable, Iterator

from preflight.job.formats.reading import Reading
from preflight.job.invocation import Refusal
from preflight.trainers.start import Start

# Each scheduler needs one of these options, here with a usual value.
_SCHEDULER_OPTIONS: dict[str, dict[str, float]] = {
    "cosine_with_min_lr": {"min_lr_rate": 0.1, "min_lr": 1e-6},
    "cosine_warmup_with_min_lr": {"min_lr_rate": 0.1, "min_lr": 1e-6},
    "warmup_stable_decay": {"num_decay_steps": 100},
}
_OTHER_METRIC = re.compile(
    r"(?:eval_)?(?:acc|accuracy|f1|precision|recall|exact_match|perplexity|bleu.{0,3}|rouge.{0,5})"
)


def stream_has_steps(start: Start, subject: str) -> Iterator[Refusal]:
    """Yield a refusal unless the job says how many steps it takes. `subject` is the dataset that streams."""
    if start.number("max_steps", -1) <= 0:
        message = f"{subject} streams, so it has no length, and the Trainer needs max_steps."
        yield Refusal("missing", message, f"Set {start.setting({'max_steps': 1000})}, or as many as you want.")


def scheduler_has_its_options(start: Start, key: str = "lr_scheduler_type") -> Iterator[Refusal]:
    name, options = start.word(key), start.get("lr_scheduler_kwargs", {})
    needed = {} if "scheduler" in start.job.deepspeed else _SCHEDULER_OPTIONS.get(name, {})
    has_dotted = any(one.startswith("lr_scheduler_kwargs.") for one in start.invocation.keys)
    if needed and isinstance(options, dict) and options.keys().isdisjoint(needed) and not has_dotted:
        option, example = next(iter(needed.items()))
        message = f"{key} {name} needs {' or '.join(needed)} in lr_scheduler_kwargs."
        yield Refusal("missing", message, f'Add "{option}" to lr_scheduler_kwargs, such as {example}.')


def best_metric_is_computed(start: Start) -> Iterator[Refusal]:
    """Yield a refusal for a well-known metric. Call it where a job evaluates, and has no function for metrics."""
    key = "metric_for_best_model"
    if _OTHER_METRIC.fullmatch(start.word(key)):
        saves = start.word("save_strategy", "steps") != "no"
        message = f"{start.place(key)} is {start.word(key)}, which this job's evaluation doesn't compute."
        doubt = "" if saves else "transformers looks for it without saving"
        yield Refusal("conflict", message, f"Set {start.setting({key: 'eval_loss'})}", fails_if=doubt, key=key)


def checkpointing_options_are_json(start: Start) -> Iterator[Refusal]:
    key = "gradient_checkpointing_kwargs"
    text = start.get(key)
    if isinstance(text, str) and not text.startswith("{") and start.job.gradient_checkpointing:
        fix = """Write it as in '{"use_reentrant": false}'."""
        yield Refusal("value", f"{start.place(key)} must be JSON.", fix, key=key)


def context_has_workers(start: Start) -> Iterator[Refusal]:
    key = "dataloader_multiprocessing_context"
    if start.is_on(key) and start.at_least("transformers", 5, 15) and not start.number("dataloader_num_workers"):
        message = f"{start.place(key)} can be set only with workers, and dataloader_num_workers is 0."
        yield Refusal("conflict", message, f"Raise it, or delete {key}.")


def expect_deepspeed_file(reading: Reading, key: str = "deepspeed") -> None:
    named = reading.get(key)
    if isinstance(named, str) and named.lower().endswith(".json"):  # other text may be the config itself, encoded
        reading.expect_file(key, named)


def expect_checkpoint(reading: Reading, path_of: Callable[[str], str], key: str = "resume_from_checkpoint") -> None:
    """Record the checkpoint that the Trainer will resume from. True stands for the last one in output_dir."""
    named, folder = reading.get(key), reading.get("output_dir")
    if isinstance(named, str):
        reading.expect_file(key, named)
    elif named is True and isinstance(folder, str):
        names = os.listdir(path_of(folder)) if os.path.isdir(path_of(folder)) else ()
        if not any(name.startswith("checkpoint-") for name in names):
            reading.expect_file(key, os.path.join(folder, "checkpoint-*"))
