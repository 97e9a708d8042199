"""`preflight fit`: the jobs in its table."""

from __future__ import annotations

from typing import Iterator, Sequence

from preflight.base.errors import InputError
from preflight.base.findings import Skip
from preflight.base.gaps import Gap
from preflight.base.verdict import Verdict
from preflight.check.decide import decide
from preflight.check.gather import Gathered
from preflight.data.length import with_row_length
from preflight.job.gaps import media_gaps
from preflight.job.layer import Request, read_flags
from preflight.job.record import Job
from preflight.job.remote_code import as_it_loads
from preflight.job.resolve import resolve_job
from preflight.machine.record import Machine
from preflight.memory.largest import FitTable, LargestBatch, largest_batch
from preflight.model.architecture.families import FAMILIES
from preflight.model.record import Model
from preflight.rules.memory import OUT_OF_MEMORY

LENGTHS = (256, 512, 1024, 2048, 4096, 8192)


def fit_table(gathered: Gathered, *, has_command: bool = False) -> FitTable:
    request, machine, model = gathered[:3]
    if model is None:
        raise InputError("fit needs a model: give --model, or a config or command that names one")
    model = as_it_loads(model, machine, request)
    jobs = list(_jobs(request, machine, model))
    results = [largest_batch(machine, model, job) for job in jobs]
    cells = tuple(result for result in results if isinstance(result, LargestBatch))
    gaps = [gap for job in jobs[:1] for gap in (*job.gaps, *media_gaps(job, model, None, has_command=has_command))]
    unpredicted = [result for result in results if isinstance(result, Skip)]
    skips = dict.fromkeys((*request.skipped, *(gap.skip for gap in gaps), *model.skipped, *unpredicted))
    return FitTable(model, machine, cells, tuple(skips), _verdict(cells, gaps, model))


def _verdict(cells: Sequence[LargestBatch], gaps: Sequence[Gap], model: Model) -> Verdict:
    """Return go where some job fits. The table is of memory alone, so only gaps in that figure count."""
    gaps = [gap for gap in gaps if gap.leaves_out]
    if any(cell.batch_size for cell in cells) and model.figures_from != "namesake":
        return decide([], gaps).verdict
    if gaps or not cells or model.is_borrowed:
        return decide([], [Gap("memory", "no job is known to fit")]).verdict
    return decide([OUT_OF_MEMORY.finding("error")], []).verdict


def _jobs(request: Request, machine: Machine, model: Model) -> Iterator[Job]:
    """Yield the table's jobs. Each is resolved separately, so that `check` with the same flags judges the same job."""

    def choices(setting: str, usual: tuple[object, ...]) -> tuple[object, ...]:
        return (request.layer[setting].value,) if setting in request.layer else usual

    quants = choices("quant", ("none",) if model.quantization else ("none", "8bit", "4bit"))
    for length in choices("seq_len", _lengths(model)):
        for method in choices("method", ("full", "lora")):
            for quant in quants:
                if method != "full" or (quant == "none" and not model.quantization):
                    cell = read_flags({"seq_len": length, "method": method, "quant": quant})
                    if "other_method" in request.layer:
                        del cell.layer["method"]  # it only stands in for that one
                    yield with_row_length(
                        resolve_job(request.overridden_by(cell), machine, model), request, model, None
                    )


def _lengths(model: Model) -> tuple[int, ...]:
    """Return the table's sequence lengths. A learned position table is a hard limit; rotary positions are not."""
    shape = model.shape
    if shape is None or not shape.positions or FAMILIES[shape.family].position_offset is None:
        return LENGTHS
    return tuple(length for length in LENGTHS if length <= shape.positions) or (shape.positions,)
