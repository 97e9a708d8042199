"""The ways in which trainers scale a picture before the model's processor gets it."""

from __future__ import annotations

import math
from typing import NamedTuple, Union

from preflight.model.image_tokens import Size, within_pixels


class ToArea(NamedTuple):
    """Into a range of pixels, keeping its shape. With a `step`, the sides become multiples of that."""

    least: int
    most: int
    step: int = 0

    def __call__(self, size: Size) -> Size:
        if self.step:
            return within_pixels(size, self.step, self.least, self.most)
        area = size[0] * size[1]
        ratio = math.sqrt(min(max(area, self.least), self.most) / area)
        return max(1, int(size[0] * ratio)), max(1, int(size[1] * ratio))

    @property
    def most_pixels(self) -> int | None:
        return self.most


class ToSize(NamedTuple):
    width: int
    height: int

    def __call__(self, size: Size) -> Size:
        return self.width, self.height

    @property
    def most_pixels(self) -> int | None:
        return self.width * self.height


class ToSide(NamedTuple):
    """Down, until one side has this length: `0` (the width), `1` (the height), `min` or `max`."""

    length: int
    side: str

    def __call__(self, size: Size) -> Size:
        side = {"0": size[0], "1": size[1], "min": min(size)}.get(self.side, max(size))
        width, height = (max(1, (each * self.length + side // 2) // side) for each in size)
        return (width, height) if side > self.length else size

    @property
    def most_pixels(self) -> int | None:
        """Return the limit that this sets, if any. A long and narrow picture passes any other side's."""
        return self.length**2 if self.side == "max" else None


Resize = Union[ToArea, ToSize, ToSide]
