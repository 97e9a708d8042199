"""What TRL does with pictures: its collator has the processor cut each row at `max_length`."""

from __future__ import annotations

from preflight.job.images.record import Vision
from preflight.model.architecture.towers import Tower
from preflight.trainers.start import Start


def vision_of(start: Start, tower: Tower) -> Vision:
    return Vision(
        # Its command loads the class that the model's config names.
        loads_tower=start.job.images is not False or start.invocation.program.startswith("trl "),
        overflow="end" if start.at_least("trl", 0, 22) else "whole",  # before that, the script brings its own collator
    )
