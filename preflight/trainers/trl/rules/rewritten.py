"""What TRL refuses even where Unsloth has rewritten its classes, which changes batches, lengths and data."""

from __future__ import annotations

from typing import Iterator

from preflight.job.invocation import Refusal
from preflight.trainers.start import Start
from preflight.trainers.training_rules import stream_has_steps
from preflight.trainers.trl.rules.scope import by, passed


def groups_have_two(start: Start) -> Iterator[Refusal]:
    if start.number("num_generations", 2) < 2:
        message = f"{start.place('num_generations')} must be at least 2, since each completion is compared with others."
        yield Refusal("value", message, f"Set {start.setting({'num_generations': 2})}, or more.")


def streams_have_an_end(start: Start) -> Iterator[Refusal]:
    streaming = [split for split in start.invocation.splits if split.streams and split.is_for_training]
    is_seen = not start.invocation.call or passed(start, "args").kind in ("arguments", "none")
    if streaming and is_seen:
        yield from stream_has_steps(start, streaming[0].name)


RULES = (
    *by({"GRPO": "0.15-", "RLOO": "0.22-"}, groups_have_two, survives="a rewrite"),
    *by({"SFT DPO KTO Reward": "-", "GRPO RLOO": "1.9-"}, streams_have_an_end, survives="a rewrite"),
)
