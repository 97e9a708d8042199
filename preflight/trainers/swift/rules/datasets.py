"""Whether the first rows of each local dataset suit the task. ms-swift drops the rows that don't."""

from __future__ import annotations

import json
from typing import Iterator, Mapping

from preflight.job.invocation import Refusal, Sample
from preflight.trainers.start import Start
from preflight.trainers.swift import rows, started
from preflight.trainers.swift.started import since, words

_PAIRED = ("dpo", "orpo", "simpo", "cpo", "rm")
_ANSWERED = (*_PAIRED, "causal_lm", "kto")
_RANKED = ("embedding", "reranker", "generative_reranker")
_NEED_A_SOLUTION = ("accuracy", "cosine")
_MOST_NAMED = 8


def rows_suit_the_task(start: Start) -> Iterator[Refusal]:
    # Each of these may rename the columns, or bring a reader of its own.
    is_mapped_unseen = "columns" in start.invocation.unread or start.invocation.is_open
    if is_mapped_unseen or start.has("custom_dataset_info") or started.has_plugins(start):
        return
    for sample in start.invocation.samples:
        for message, fix in _faults(start, sample):
            yield Refusal("dataset", f"{sample.name} ({start.place(sample.key)}) {message}", fix)
            break


def _faults(start: Start, sample: Sample) -> Iterator[tuple[str, str]]:
    """Yield what is wrong and its fix, with the fault that may cause the others first."""
    figures = sample.figures
    if figures.get(rows.UNREAD):
        return
    has = f"Its columns are {', '.join(sample.columns[:_MOST_NAMED])}."
    most_dropped = 1 if start.is_on("strict") else figures.get(rows.ROWS, 1)
    if figures.get(rows.NO_TURNS, 0) >= most_dropped:
        guess = dict(zip(sample.columns, ("query", "response")[-len(sample.columns) :]))
        yield f"has rows with no text that ms-swift finds. {has}", _map(start, guess)
    if figures.get(rows.BAD_TURN, 0) >= most_dropped:
        fix = 'Write each turn as {"role": ..., "content": ...}, with the role system, user, assistant or tool.'
        yield "has turns with no content, or with a role that ms-swift doesn't know.", fix
    if sample.key != "dataset":
        return  # where it can encode no validation row, it trains without evaluating
    if figures.get(rows.ODD_TURN, 0) >= most_dropped and started.task(start) in _ANSWERED:
        yield (
            "has turns that are not text, or a system turn that is not the first.",
            "Write text, with the system's first.",
        )
    yield from _unsuited(start, sample, has)
    is_cut = start.word("truncation_strategy", "left" if started.task(start) == "grpo" else "delete") != "delete"
    if not is_cut and 0 < start.number("max_length") < figures.get(rows.FEWEST_WORDS, 0):
        fix = f"Raise max_length, or set {start.setting({'truncation_strategy': 'right'})}"
        yield f"has only rows that are longer than {start.place('max_length')}, and ms-swift drops those.", fix


def _unsuited(start: Start, sample: Sample, has: str) -> Iterator[tuple[str, str]]:
    task, figures = started.task(start), sample.figures
    if task in _PAIRED and not figures.get(rows.REJECTED):
        pair = {"chosen": "response", "rejected": "rejected_response"}
        is_plain_pair = set(pair) <= set(sample.columns)
        fix = _map(start, pair) if is_plain_pair else "Give each row a rejected_response beside its answer."
        yield f"has no rejected_response, which {task} needs. {has}", fix
    if task in _PAIRED and figures.get(rows.SAME_ANSWERS, 0) == figures.get(rows.ROWS):
        yield "has the chosen answer as its rejected_response.", "Give each row two different answers."
    if task in ("kto", "seq_cls") and not figures.get(rows.LABELLED):
        yield f"has no label, which {task} needs. {has}", _map(start, {"COLUMN": "label"})
    if task in ("kto", "seq_cls") and figures.get(rows.WORD_LABEL, 0) == figures.get(rows.ROWS):
        yield "has words as its labels.", "Write true or false." if task == "kto" else "Number the classes from 0."
    if task == "seq_cls" and start.word("problem_type") in ("", "single_label_classification"):
        highest = figures.get(rows.HIGHEST_LABEL, 0)
        if 1 < start.number("num_labels") <= highest:
            yield (
                f"has the label {highest}, and classes count from 0.",
                f"Set {start.setting({'num_labels': highest + 1})}",
            )
    scale = start.word("loss_scale", "all" if start.invocation.program == "swift pt" else "")
    learns_prompts = task == "causal_lm" and "all" in scale.split("+")
    if task in _ANSWERED and not figures.get(rows.ANSWERED) and not learns_prompts:
        yield (
            f"has no answers that ms-swift finds, so nothing would be learned. {has}",
            _map(start, {"COLUMN": "response"}),
        )
    if task in _RANKED and since(start, 3, 9) and not figures.get(rows.POSITIVES):
        yield f"has no positive_messages, which {task} needs. {has}", "Give each row its positive_messages."
    rewards = [name for name in words(start, "reward_funcs") if name in _NEED_A_SOLUTION]
    if task == "grpo" and rewards and not figures.get(rows.SOLUTION):
        yield f"has no solution, which the {rewards[0]} reward reads. {has}", _map(start, {"COLUMN": "solution"})


def _map(start: Start, names: Mapping[str, str]) -> str:
    given = start.get("columns", {})
    own = {old: new for old, new in given.items() if new not in names.values()} if isinstance(given, Mapping) else {}
    mapping = json.dumps({**own, **names}, ensure_ascii=False)
    return f"Name the columns, as in {start.setting({'columns': mapping})}"


RULES = started.unless_megatron(rows_suit_the_task)
