"""What a trainer's own reader of YAML takes otherwise than people mean it."""

from __future__ import annotations

from typing import Collection, Iterator

from preflight.job.invocation import STRATEGY_KEYS, Refusal
from preflight.trainers.start import Start


def noes_have_quotes(start: Start, keys: Collection[str] = STRATEGY_KEYS) -> Iterator[Refusal]:
    for key in start.invocation.bare_noes:
        if key in keys and not start.invocation.is_open and key not in start.invocation.typed:
            message = f"{start.place(key)} is false, as YAML reads a bare no, and a strategy must be a name."
            yield Refusal("value", message, 'Write "no", with the quotes.', key=key)


def keys_are_given_once(start: Start) -> Iterator[Refusal]:
    """Yield what OmegaConf refuses. PyYAML alone takes a key's last value."""
    for key in start.invocation.repeated:
        message = f"{start.invocation.file} has {key} more than once, and {start.job.trainer_spec.title} refuses that."
        yield Refusal("key", message, "Keep only one of them.")
