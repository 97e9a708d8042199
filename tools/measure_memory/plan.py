"""What to run: one JSON line for each job."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, Mapping, NamedTuple

from preflight.job.record import Job
from tools.memory_rows import job_from_json

_LAYER_COUNTS = ("num_hidden_layers", "num_layers", "n_layer", "num_decoder_layers")


class Plan(NamedTuple):
    id: str
    round: int  # jobs predicted by the same state of the estimator share one
    folder: Path  # holds config.json, and any custom code
    config: dict[str, Any]
    job: Job
    cap_mib: int | None  # the most that torch's allocator may reserve
    prequantized: bool  # the checkpoint is quantized before it is saved


def read_plans(path: Path, models: Path) -> list[Plan]:
    return [_plan(json.loads(line), models) for line in path.read_text(encoding="utf-8").splitlines()]


def _plan(line: Mapping[str, Any], models: Path) -> Plan:
    folder = models / line["model"]
    config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    config.pop("quantization_config", None)
    text_config = config.get("text_config", config)
    text_config.update(line.get("config", {}))
    if layers := line.get("layers"):
        text_config.update({key: layers for key in _LAYER_COUNTS if key in text_config})
        if "layer_types" in text_config:
            del text_config["layer_types"][layers:]
    job = _picklable(job_from_json(line["job"]))
    return Plan(line["id"], line["round"], folder, config, job, line.get("cap_mib"), line.get("prequantized", False))


def _picklable(value: Any) -> Any:
    """Return the value with a dict in place of each read-only mapping, which can't be pickled."""
    if hasattr(value, "_fields"):
        return type(value)(*map(_picklable, value))
    return dict(value) if isinstance(value, Mapping) else value
