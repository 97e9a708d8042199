"""The table of `preflight fit`, as text and as JSON."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from preflight.base.privacy.scrub import scrubbed
from preflight.base.units import size
from preflight.job.describe import setting_value
from preflight.job.record import Job
from preflight.job.settings import DEVICE_MAP, SETTINGS
from preflight.machine.visible import visible_gpus
from preflight.memory.largest import LARGEST_TRIED, FitTable, LargestBatch
from preflight.report.as_json import SCHEMA
from preflight.report.context import assumed_lines
from preflight.report.text import Console

if TYPE_CHECKING:
    from preflight.memory.fewest_cards import FewestCards

_COLUMN_WIDTH = 17
_MEMORY_ALONE = "This is memory alone; `preflight check` also judges the libraries."
_METHODS = {"lora": "LoRA", "full": "full", "prefix": "prefix", "inference": "inference"}


def fit_text(table: FitTable, console: Console) -> str:
    lines = console.row("Skipped", *(skip.reason for skip in table.skipped))
    if table.cards:
        return "\n".join([*_card_lines(table, console), *lines])
    if not table.cells:
        return "\n".join(lines or [f"{_heading(table)}: these settings leave no job to try."])
    columns = list(dict.fromkeys(_column(cell.job) for cell in table.cells))
    rows: dict[int, list[str]] = {}
    for cell in table.cells:
        rows.setdefault(cell.job.seq_len, []).append(_cell_text(cell))
    available = table.cells[0].estimate.available_mib or 0
    caveats = dict.fromkeys(caveat for cell in table.cells for caveat in cell.estimate.caveats)
    return "\n".join(
        [
            *console.wrap(f"{_heading(table)}, {size(available)} free: the largest batch, and what it takes", 0),
            "",
            console.paint(_row("tokens", columns), "bold"),
            *(_row(str(length), texts) for length, texts in rows.items()),
            "",
            *assumed_lines([cell.job for cell in table.cells], console, leaving_out=("batch_size",)),
            *console.row("Note", *caveats, _MEMORY_ALONE),
            *lines,
        ]
    )


def _card_lines(table: FitTable, console: Console) -> list[str]:
    jobs = list({_column(cell.job): cell.job for cell in table.cards}.values())
    rows: dict[str, list[str]] = {}
    for cell in table.cards:
        rows.setdefault(str(cell.card.name), []).append(_cards_text(cell))
    caveats = dict.fromkeys(caveat for cell in table.cards if cell.estimate for caveat in cell.estimate.caveats)
    about = f"batch {jobs[0].batch_size}, {jobs[0].seq_len:,} tokens"
    width = max(map(len, rows))
    return [
        *console.wrap(f"{table.model.name}, {about}: how many of each card it needs", 0),
        "",
        console.paint(_row("card".ljust(width), list(map(_column, jobs))), "bold"),
        *(_row(name.ljust(width), texts) for name, texts in rows.items()),
        "",
        *assumed_lines(jobs, console, leaving_out=("gpus", "parallel")),
        *console.row("Note", *caveats, _MEMORY_ALONE),
    ]


def fit_to_json(table: FitTable) -> dict[str, Any]:
    return scrubbed(
        {
            "schema": SCHEMA,
            "model": table.model.name,
            "gpu": _gpu_name(table),
            "available_mib": table.cells[0].estimate.available_mib if table.cells else None,
            "fits": [_cell_json(cell) for cell in table.cells],
            "cards": [_cards_json(cell) for cell in table.cards],
            "skipped": table.skipped,
        }
    )


def _cell_json(cell: LargestBatch) -> dict[str, Any]:
    job = cell.job._replace(batch_size=cell.batch_size or 1)
    return {
        "method": job.method,
        "quant": job.quant,
        "seq_len": job.seq_len,
        "batch_size": cell.batch_size,
        "required_mib": cell.estimate.required_mib,
        "job": {setting.name: setting_value(job, setting) for setting in SETTINGS},
    }


def _cards_json(cell: FewestCards) -> dict[str, Any]:
    job, estimate = cell.job, cell.estimate
    return {
        "card": cell.card.name,
        **{name: getattr(job, name) for name in ("method", "quant", "seq_len", "batch_size")},
        "gpus": job.gpus if estimate else 0,
        "parallel": _parallel(job) if estimate else None,
        "required_mib": estimate.required_mib if estimate else None,
    }


def _parallel(job: Job) -> str | None:
    return DEVICE_MAP if job.device_map else job.strategy


def _cards_text(cell: FewestCards) -> str:
    if cell.estimate is None:
        return "-"
    return f"{cell.job.gpus} ({_parallel(cell.job) if cell.job.gpus > 1 else size(cell.estimate.required_mib)})"


def _heading(table: FitTable) -> str:
    return f"{table.model.name} on {_gpu_name(table) or 'this GPU'}"


def _gpu_name(table: FitTable) -> str | None:
    gpus = visible_gpus(table.machine)
    return gpus[0].name if gpus else None


def _column(job: Job) -> str:
    return _METHODS[job.method] if job.quant == "none" else f"{job.quant[0]}-bit {_METHODS[job.method]}"


def _cell_text(cell: LargestBatch) -> str:
    batch = f"{cell.batch_size}+" if cell.batch_size == LARGEST_TRIED else str(cell.batch_size or "-")
    return f"{batch} {f'({size(cell.estimate.required_mib)})':>11}"


def _row(first: str, cells: list[str]) -> str:
    return f"{first:>6}" + "".join(cell.rjust(_COLUMN_WIDTH) for cell in cells)
