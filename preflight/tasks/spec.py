"""What a task declares. The stages read these fields, and never compare a task's name."""

from __future__ import annotations

from typing import Literal, NamedTuple


class Task(NamedTuple):
    """The defaults describe next-token prediction, which also stands in for a task that is not modelled."""

    title: str
    is_modelled: bool = False
    heads: tuple[str, ...] = ()  # how the names of transformers' model classes for it end
    columns: tuple[str, ...] = ()  # that each row of its data needs; empty where several layouts will do
    sequences_per_row: int = 1
    has_reference: bool = False  # a frozen model scores each batch too; with adapters, the base model does that
    loss: Literal["cross-entropy", "log-probabilities"] = "cross-entropy"  # the latter are of whole answers
    takes_images: bool = False  # its passes over rows with pictures are modelled
    keeps_dropout: bool = True
    passes: str = ""  # the module whose `PASSES` traces its step, where its trainer names none
    generates: bool = False  # it learns from its own completions, and is modelled where its trainer says how
    trl_trainer: str = ""  # the class that runs it where transformers' Trainer can't
