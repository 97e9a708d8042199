"""`preflight fit`: the jobs in its table."""

from __future__ import annotations

from typing import TYPE_CHECKING, Iterator, Sequence

from preflight.base.errors import InputError
from preflight.base.findings import Skip
from preflight.base.gaps import Gap
from preflight.base.verdict import Verdict
from preflight.check.assess import Inputs
from preflight.check.decide import decide
from preflight.check.gather import Gathered, gather_data
from preflight.job.layer import read_flags
from preflight.job.record import LONGEST_ROW, Job
from preflight.job.saved import CheckOptions
from preflight.matrix.load import load_matrix
from preflight.memory.advice import at_least
from preflight.memory.estimate import estimate_memory
from preflight.memory.largest import FitTable, LargestBatch, largest_batch
from preflight.memory.record import Estimate
from preflight.model.architecture.families import FAMILIES
from preflight.model.record import Model
from preflight.rules.memory import OUT_OF_MEMORY

if TYPE_CHECKING:
    from preflight.machine.record import Machine

LENGTHS = (256, 512, 1024, 2048, 4096, 8192)


def fit_table(gathered: Gathered, command: str | None = None) -> FitTable:
    request, data = gather_data(gathered.request, gathered.model, gathered.where)
    inputs = Inputs(request, gathered.machine, gathered.model, load_matrix(), CheckOptions(command), data)
    machine, model, job = setup = inputs.setup()
    if model is None:
        raise InputError("fit needs a model: give --model, or a config or command that names one")
    has_card = any(gpu.free_mib is not None for gpu in setup.gpus)
    jobs = list(_jobs(inputs, model, _lengths(inputs, job, model) if has_card else (None,)))
    results = list(_largest_batches(machine, model, jobs))
    cells = tuple(result for result in results if isinstance(result, LargestBatch))
    gaps = jobs[0].gaps if jobs else ()
    unpredicted = [result for result in results if isinstance(result, Skip)]
    skips = dict.fromkeys((*request.skipped, *(gap.skip for gap in gaps), *model.skipped, *unpredicted))
    table = FitTable(model, machine, cells, tuple(skips), _verdict(cells, gaps, machine, model))
    if has_card:
        return table
    from preflight.memory.fewest_cards import fewest_cards

    predicted = (job for job in jobs if isinstance(estimate_memory(machine, model, job), Estimate))
    return table._replace(cards=tuple(cell for job in predicted for cell in fewest_cards(machine, model, job)))


def _largest_batches(machine: Machine, model: Model, jobs: Sequence[Job]) -> Iterator[LargestBatch | Skip]:
    tokens: dict[tuple[str, str], int] = {}  # in each column's last batch; the next is likely to hold as many
    for job in jobs:
        hint = tokens.get((job.method, job.quant), 0) // job.seq_len
        yield (result := largest_batch(machine, model, job, hint))
        tokens[job.method, job.quant] = result.batch_size * job.seq_len if isinstance(result, LargestBatch) else 0


def _verdict(cells: Sequence[LargestBatch], gaps: Sequence[Gap], machine: Machine, model: Model) -> Verdict:
    """Return go where some job fits. The table is of memory alone, so only gaps in that figure count."""
    gaps = [gap for gap in gaps if gap.leaves_out]
    if any(cell.batch_size for cell in cells) and model.figures_from != "namesake":
        return decide([], gaps).verdict
    least = (at_least(cell.job)._replace(batch_size=1) for cell in cells if cell.job.bounds)
    estimates = (estimate_memory(machine, model, job, replays=False) for job in least)
    may_fit = any(isinstance(estimate, Estimate) and estimate.fit != "no" for estimate in estimates)
    if gaps or not cells or model.is_borrowed or may_fit:
        return decide([], [Gap("memory", "no job is known to fit")]).verdict
    return decide([OUT_OF_MEMORY.finding("error")], []).verdict


def _jobs(inputs: Inputs, model: Model, lengths: Sequence[int | None]) -> Iterator[Job]:
    """Yield the table's jobs. Each is resolved separately, so that `check` with the same flags judges the same job."""
    request = inputs.request

    def choices(setting: str, usual: tuple[object, ...]) -> tuple[object, ...]:
        return (request.layer[setting].value,) if setting in request.layer else usual

    quants = choices("quant", ("none",) if model.quantization else ("none", "8bit", "4bit"))
    for length in lengths:
        for method in choices("method", ("full", "lora")):
            for quant in quants:
                if method != "full" or (quant == "none" and not model.quantization):
                    cell = read_flags({"seq_len": length, "method": method, "quant": quant})
                    if "other_method" in request.layer:
                        del cell.layer["method"]  # it only stands in for that one
                    yield inputs._replace(request=request.overridden_by(cell)).setup().job


def _lengths(inputs: Inputs, job: Job, model: Model) -> tuple[int | None, ...]:
    """Return the table's sequence lengths; None is the job's own, which its settings or its data give.

    A learned position table is a hard limit; rotary positions are not.
    """
    is_measured = job.has_full_rows or job.origins["seq_len"].key == LONGEST_ROW or bool(inputs.data and job.bounds)
    if "seq_len" in inputs.request.layer or is_measured:
        return (None,)
    shape = model.shape
    if shape is None or not shape.positions or FAMILIES[shape.family].position_offset is None:
        return LENGTHS
    return tuple(length for length in LENGTHS if length <= shape.positions) or (shape.positions,)
