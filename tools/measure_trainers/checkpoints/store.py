"""The files of weights on the disk: one for each model, written in the background, and removed when no job needs it."""

from __future__ import annotations

import json
import math
import shutil
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Sequence

from tools.measure_trainers.checkpoints.weights import bytes_written, write_weights
from tools.measure_trainers.rows import Row, models_of

_WRITERS = 3
_SPARE_BYTES = 10 * 2**30  # for what the jobs save
_TRIED_LAYERS = 12  # a trial loads no more


class Store:
    def __init__(self, folder: Path, tensors: Path, rows: Sequence[Row], may_go_on: threading.Event) -> None:
        self.folder, self._may_go_on = folder, may_go_on
        self._layers: dict[str, float] = {}
        for row in rows:
            layers = row.get("layers", _TRIED_LAYERS if row["mode"] == "try" else math.inf)
            self._layers.update({model: max(layers, self._layers.get(model, 0)) for model in _needed_by(row)})
        self._tensors = {model: json.loads((tensors / model).read_bytes()) for model in self._layers}
        self._bytes = {model: bytes_written(self._tensors[model], self._layers[model]) for model in self._layers}
        self._writes: dict[str, Future[None]] = {}
        self._pool = ThreadPoolExecutor(_WRITERS)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()

    @property
    def is_writing(self) -> bool:
        return not all(write.done() for write in self._writes.values())

    def has(self, row: Row) -> bool:
        writes = [self._writes.get(model) for model in _needed_by(row)]
        return all(write is not None and write.done() and write.exception() is None for write in writes)

    def keep_for(self, rows: Sequence[Row]) -> None:
        """Remove what none of these jobs needs, and start on what they do, in their order, as far as there is room."""
        wanted = dict.fromkeys(model for row in rows for model in _needed_by(row))
        for model in [model for model, write in self._writes.items() if model not in wanted and write.done()]:
            (self.folder / model).unlink(missing_ok=True)
            del self._writes[model]
        for model in (model for model in wanted if model not in self._writes):
            coming = [self._bytes[each] for each, write in self._writes.items() if not write.done()]
            room = shutil.disk_usage(self.folder).free - sum(coming) - (_SPARE_BYTES if self._writes else 0)
            if len(coming) < _WRITERS and self._bytes[model] < room:
                arguments = (self.folder / model, self._tensors[model], self._layers[model], self._may_go_on)
                self._writes[model] = self._pool.submit(write_weights, *arguments)

    def faults(self) -> list[str]:
        errors = {model: write.exception() for model, write in self._writes.items() if write.done()}
        return [f"{model}: {error}" for model, error in errors.items() if error]

    def close(self) -> None:
        self._may_go_on.set()
        self._pool.shutdown()
        shutil.rmtree(self.folder)


def _needed_by(row: Row) -> list[str]:
    return list(models_of(row).values()) if row.get("weights", True) else []
