"""`preflight fit`: the jobs in its table."""

from __future__ import annotations

from typing import Iterator

from preflight.base.errors import InputError
from preflight.base.findings import Skip
from preflight.check.gather import Gathered
from preflight.job.layer import Request, read_flags
from preflight.job.record import Job
from preflight.job.remote_code import as_it_loads
from preflight.job.resolve import resolve_job
from preflight.machine.record import Machine
from preflight.memory.largest import FitTable, LargestBatch, largest_batch
from preflight.model.architecture.families import FAMILIES
from preflight.model.record import Model

LENGTHS = (256, 512, 1024, 2048, 4096, 8192)


def fit_table(gathered: Gathered) -> FitTable:
    request, machine, model = gathered[:3]
    if model is None:
        raise InputError("fit needs a model: give --model, or a config or command that names one")
    model = as_it_loads(model, machine, request)
    results = [largest_batch(machine, model, job) for job in _jobs(request, machine, model)]
    skips = [*request.skipped, *model.skipped, *(result for result in results if isinstance(result, Skip))]
    cells = tuple(result for result in results if isinstance(result, LargestBatch))
    return FitTable(model, machine, cells, tuple(dict.fromkeys(skips)))


def _jobs(request: Request, machine: Machine, model: Model) -> Iterator[Job]:
    """Each is resolved afresh, so that `check` with the same flags judges the same job."""

    def choices(setting: str, usual: tuple[object, ...]) -> tuple[object, ...]:
        return (request.layer[setting].value,) if setting in request.layer else usual

    quants = choices("quant", ("none",) if model.quantization else ("none", "8bit", "4bit"))
    for length in choices("seq_len", _lengths(model)):
        for method in choices("method", ("full", "lora")):
            for quant in quants:
                if method != "full" or (quant == "none" and not model.quantization):
                    cell = read_flags({"seq_len": length, "method": method, "quant": quant})
                    yield resolve_job(request.overridden_by(cell), machine, model)


def _lengths(model: Model) -> tuple[int, ...]:
    """A learned position table is a hard limit; rotary positions are not."""
    shape = model.shape
    if shape is None or not shape.positions or FAMILIES[shape.family].position_offset is None:
        return LENGTHS
    return tuple(length for length in LENGTHS if length <= shape.positions) or (shape.positions,)
