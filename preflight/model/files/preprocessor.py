"""The limits that a model's preprocessor config puts on pictures."""

from __future__ import annotations

import os
from typing import Any

from preflight.base.files import read_json_object
from preflight.model.files.checkpoint import section
from preflight.model.record import ImageLimits

_LARGEST_COUNT = 2**40
_MOST_TILES = 256


def read_image_limits(folder: str) -> ImageLimits:
    """The limits in the folder's files. transformers 5 saves them as a section of the processor's own config."""
    nested, own = (os.path.join(folder, f"{name}_config.json") for name in ("processor", "preprocessor"))
    config = section(read_json_object(nested), "image_processor") if os.path.isfile(nested) else {}
    if not config and os.path.isfile(own):
        config = read_json_object(own)
    size = section(config, "size")
    # For Qwen, the two `edge` keys count pixels.
    return ImageLimits(
        least_pixels=_count(config.get("min_pixels"), size.get("shortest_edge"), size.get("min_pixels")),
        most_pixels=_count(config.get("max_pixels"), size.get("longest_edge"), size.get("max_pixels")),
        longest_side=_count(size.get("longest_edge")),
        most_tiles=min(_count(config.get("max_patches")), _MOST_TILES),
        pans_and_scans=config.get("do_pan_and_scan") is True,
    )


def _count(*values: Any) -> int:
    return next((value for value in values if type(value) is int and 0 < value < _LARGEST_COUNT), 0)
