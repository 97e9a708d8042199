"""What the riders of one run are asked to do. Every field is a plain JSON value."""

from __future__ import annotations

from typing import NamedTuple

STAGES = ("import", "data", "load", "prepare", "train", "evaluate", "save")
GO_FILE = "turn"  # in a run's folder: it may now use the GPU


class Orders(NamedTuple):
    scratch: str  # the only place where the job may write
    work: str  # this run's folder in it
    root: str  # of this run's shadow
    is_deeper: bool = False  # the second of the two depths
    rows: int = 256  # that a sample has at least
    characters: int = 0  # that it holds at least, so that packed rows fill their steps
