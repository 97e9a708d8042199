"""Training on the largest batch that the job's own loader makes, so that two steps meet the worst case."""

from __future__ import annotations

import copy
import time
from collections.abc import Mapping
from itertools import chain
from typing import Any, Iterator

from .moments import METER
from .ride import Ride

_MOST_AHEAD, _MOST_SECONDS, _MOST_ELEMENTS = 2048, 5.0, 2**29
_MASKED = -100
_END = object()


class Batches:
    def __init__(self, ride: Ride, torch: Any) -> None:
        self._ride, self._torch = ride, torch
        self.shape: tuple[int, ...] = ()  # of the chosen batch's token ids
        self.are_all_masked = False
        self.are_prompts = False

    def iterate(self, original: Any, loader: Any) -> Any:
        batches = original(loader)
        if METER.is_evaluating or not self._torch.is_grad_enabled():
            return batches
        return _Sized(self._with_largest(batches), batches)

    def _with_largest(self, batches: Iterator[Any]) -> Iterator[Any]:
        """Yield the largest batch in the place of every one but the last, so that the number of rows stays."""
        ahead, has_ended = self._look_ahead(batches)
        if not ahead:
            return
        self.are_all_masked = all(map(self._is_masked, ahead))
        self.are_prompts = isinstance(ahead[0], list) and all(isinstance(row, Mapping) for row in ahead[0])
        whole = ahead[:-1] if has_ended and len(ahead) > 1 else ahead
        # A CPU measures no memory, and is slow.
        choose = max if self._ride.has_gpu else min
        chosen = choose([batch for batch in whole if not self._is_masked(batch)] or whole, key=self._size)
        ids = chosen.get("input_ids") if isinstance(chosen, Mapping) else None
        self.shape = tuple(getattr(ids, "shape", ()))
        if not has_ended:
            self._ride.send("partly-read")
        remaining = chain(ahead, () if has_ended else batches)
        current = next(remaining)
        for following in remaining:
            yield copy.deepcopy(chosen)
            current = following
        yield current

    def _look_ahead(self, batches: Iterator[Any]) -> tuple[list[Any], bool]:
        """Return the first batches, and whether they are all that there are."""
        ahead: list[Any] = []
        elements, deadline = 0, None
        while len(ahead) < _MOST_AHEAD and elements < _MOST_ELEMENTS and time.monotonic() <= (deadline or float("inf")):
            batch = next(batches, _END)
            if batch is _END:
                return ahead, True
            ahead.append(batch)
            elements += self._size(batch)
            deadline = deadline or time.monotonic() + _MOST_SECONDS  # the first waits for the workers to start
        return ahead, False

    def _size(self, value: Any) -> int:
        if self._torch.is_tensor(value):
            return int(value.numel())
        if isinstance(value, (Mapping, list, tuple)):
            return sum(map(self._size, value.values() if isinstance(value, Mapping) else value))
        return len(value) if isinstance(value, str) else 1

    def _is_masked(self, batch: Any) -> bool:
        labels: Any = batch.get("labels") if isinstance(batch, Mapping) else None
        return bool(self._torch.is_tensor(labels) and (labels == _MASKED).all())


class _Sized:
    """Our batches, with the length and the attributes of the loader's own iterator."""

    def __init__(self, batches: Iterator[Any], original: Any) -> None:
        self._batches, self._original = batches, original

    def __iter__(self) -> _Sized:
        return self

    def __next__(self) -> Any:
        return next(self._batches)

    def __len__(self) -> int:
        return len(self._original)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)
