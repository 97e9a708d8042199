"""One job, in a process of its own: predict it, run it, and append its row."""

from __future__ import annotations

import json
import os
import signal
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import pynvml
import torch

from preflight.model.architecture.config import read_shape
from tools.measure_memory.history import MIB, alive_at_peak
from tools.measure_memory.models import load, prepare, write_checkpoint
from tools.measure_memory.plan import Plan
from tools.measure_memory.trainers import build_trainer, generate
from tools.memory_rows import Row, predict

_LONGEST_RUN_SECONDS = 120
_NOT_MEASURED = ("model", "gpus", "strategy", "device_map", "offload", "train_args", "deepspeed", "origins")


def run(plan: Plan, rows: Path, peaks: Path | None) -> None:
    signal.alarm(_LONGEST_RUN_SECONDS)
    torch.set_num_threads(1)
    row = describe(plan, _gpu())
    estimate = predict(row)
    row["predicted"] = {name: value for name, value in estimate._asdict().items() if "peak" in name and "mib" in name}
    measured: dict[str, int] = {}
    with tempfile.TemporaryDirectory() as folder:
        write_checkpoint(plan, Path(folder))
        if plan.cap_mib:
            torch.cuda.set_per_process_memory_fraction(plan.cap_mib * MIB / torch.cuda.mem_get_info()[1])
        try:
            _measure(plan, Path(folder), measured, records_history=peaks is not None)
            row["outcome"] = "ok"
        except torch.cuda.OutOfMemoryError:
            if not plan.cap_mib:  # then the jobs beside it may have filled the card
                raise
            row["outcome"] = "oom"
    measured["context_mib"] = _process_mib() - round(torch.cuda.memory_reserved() / MIB)
    if plan.cap_mib:
        row["free_mib"] = plan.cap_mib + measured["context_mib"]
    _append(rows, {**row, "measured": measured})
    if peaks:
        _append(peaks, {"id": plan.id, "alive": alive_at_peak(torch.cuda.memory._snapshot()["device_traces"][0])})


def describe(plan: Plan, gpu: dict[str, Any]) -> Row:
    job, shape = plan.job, read_shape(plan.config)
    if not shape:
        raise ValueError(f"{plan.id}: the architecture isn't modelled")
    model: dict[str, Any] = {"name": plan.folder.name, "shape": _without_defaults(shape)}
    if plan.prequantized:
        model["quantization"] = {"method": "bitsandbytes", "bits": int(job.quant[0]), "double_quant": job.double_quant}
    packages = ["torch", "transformers", "peft", "accelerate", "bitsandbytes"]
    packages += ["trl"] * (job.trainer == "trl") + ["liger-kernel"] * (job.loss == "liger")
    return {
        "id": plan.id,
        "round": plan.round,
        "packages": {name: version(name) for name in packages},
        "gpu": gpu,
        "model": model,
        "job": {name: value for name, value in job._asdict().items() if name not in _NOT_MEASURED},
    }


def _measure(plan: Plan, folder: Path, measured: dict[str, int], *, records_history: bool) -> None:
    def end_phase(phase: str) -> None:
        peak = round(torch.cuda.max_memory_allocated() / MIB)
        reserved = round(torch.cuda.max_memory_reserved() / MIB)
        measured[f"{phase}_peak_mib"], measured[f"{phase}_end_mib"] = peak, round(torch.cuda.memory_allocated() / MIB)
        measured["peak_allocated_mib"] = max(peak, measured.get("peak_allocated_mib", 0))
        measured["peak_reserved_mib"] = max(reserved, measured.get("peak_reserved_mib", 0))
        torch.cuda.reset_peak_memory_stats()

    torch.cuda.reset_peak_memory_stats()
    model = load(plan, folder)
    end_phase("load")
    model = prepare(model, plan.job)
    trainer = build_trainer(model, plan, folder) if plan.job.trains else None
    end_phase("prepare")
    if records_history:
        torch.cuda.memory._record_memory_history(context="alloc", stacks="python", max_entries=2_000_000)
    if trainer:
        measured["trainable_params"] = sum(each.numel() for each in trainer.model.parameters() if each.requires_grad)
        trainer.train()
    else:
        generate(model, plan.job)
    end_phase("train")


def _gpu() -> dict[str, Any]:
    card = torch.cuda.get_device_properties(0)
    return {"name": card.name, "compute_capability": [card.major, card.minor], "total_mib": card.total_memory // MIB}


def _process_mib() -> int:
    pynvml.nvmlInit()
    processes = pynvml.nvmlDeviceGetComputeRunningProcesses(pynvml.nvmlDeviceGetHandleByIndex(0))
    return round(sum(int(process.usedGpuMemory) for process in processes if process.pid == os.getpid()) / MIB)


def _without_defaults(record: NamedTuple) -> dict[str, Any]:
    return {name: value for name, value in record._asdict().items() if value != record._field_defaults.get(name)}


def _append(path: Path, row: Row) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(row) + "\n")
