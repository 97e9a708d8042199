"""The measured runs kept in measurements/, and what the estimator says of each."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, Dict, Mapping

from preflight.job.record import Job
from preflight.machine.record import Gpu, Machine
from preflight.memory.estimate import estimate_memory
from preflight.memory.record import Estimate
from preflight.model.architecture.shape import Shape
from preflight.model.record import Model, Quantization

Row = Dict[str, Any]

MEASUREMENTS = Path(__file__).parent.parent / "measurements"


def read_rows(name: str) -> list[Row]:
    return [json.loads(line) for line in (MEASUREMENTS / name).read_text(encoding="utf-8").splitlines()]


def job_from_json(fields: Mapping[str, Any]) -> Job:
    values: dict[str, Any] = {name: tuple(each) if isinstance(each, list) else each for name, each in fields.items()}
    return Job(**values)


def predict(row: Row) -> Estimate:
    card, described = row["gpu"], row["model"]
    free = row.get("free_mib", card["total_mib"])
    gpu = Gpu(card["name"], tuple(card["compute_capability"]), card["total_mib"], free)
    model = Model(
        described["name"],
        shape=Shape(**described["shape"]),
        quantization=Quantization(**described["quantization"]) if "quantization" in described else None,
        traits=frozenset(described.get("traits", ())),
    )
    estimate = estimate_memory(Machine(packages=row["packages"], gpus=(gpu,)), model, job_from_json(row["job"]))
    if not isinstance(estimate, Estimate):
        raise ValueError(f"{row['id']}: {estimate.reason}")
    return estimate
