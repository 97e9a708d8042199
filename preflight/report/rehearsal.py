"""The rehearsal's stages, its memory beside the prediction, and what it leaves unproved."""

from __future__ import annotations

from typing import TYPE_CHECKING

from preflight.base.units import size
from preflight.memory.record import Estimate
from preflight.report.text import LABEL_WIDTH, Console, listed

if TYPE_CHECKING:
    from preflight.rehearsal.record import Measured, Rehearsal, Stage, Tried

_COLOURS = {"ok": "green", "failed": "red", "skipped": "dim"}
_GUARDS = {
    "landlock": "Landlock kept them in a scratch folder, which is removed.",
    "bubblewrap": "bubblewrap kept them in a scratch folder, which is removed.",
    "none": "The kernel guarded none: the trainer's went to a scratch folder, and a script's own may be real.",
}
_REASON_COLUMN = len("bitsandbytes  skipped  ")


def rehearsal_lines(rehearsal: Rehearsal, estimate: Estimate | None, console: Console) -> list[str]:
    lines = console.wrap(_heading(rehearsal), LABEL_WIDTH)
    earlier_reason = ""
    for stage in rehearsal.stages:
        reason = stage.reason if stage.outcome == "skipped" else ""
        lines += _stage_lines(stage, "" if reason == earlier_reason else reason, console)
        earlier_reason = reason
    lines = console.beside("Trial", lines)
    if rehearsal.memory:
        predicted = None if rehearsal.tried else estimate
        lines += console.row("Measured", _memory(rehearsal.memory, predicted), _depths(rehearsal.memory))
    if rehearsal.tried:
        lines += console.row("Time", *_time(rehearsal.tried)) + console.row("Writes", _GUARDS[rehearsal.tried.guard])
    return lines + console.row("Unproved", *rehearsal.unproved)


def _heading(rehearsal: Rehearsal) -> str:
    place = {"cuda": " on the GPU", "cpu": " on the CPU", None: ""}[rehearsal.device]
    heading = (
        f"{'Tried' if rehearsal.tried else 'Rehearsed'}{place}{' until interrupted' if rehearsal.interrupted else ''}"
    )
    if rehearsal.size is None:
        return heading
    layers, real_width, batch_size, seq_len = rehearsal.size
    depth = f"{layers} of {rehearsal.model_layers} layers" if layers else "every layer"
    parts = [
        depth,
        *(_stand_ins(rehearsal.tried) if rehearsal.tried else [f"{'real' if real_width else 'small'} width"]),
    ]
    return f"{heading}: {', '.join(parts + ([f'batch {batch_size} x {seq_len}'] if batch_size else []))}"


def _stand_ins(tried: Tried) -> list[str]:
    parts = [{"disk": "real weights", "noise": "noise for weights"}[tried.weights]] if tried.weights else []
    of_all = f" of {tried.rows:,}" if tried.rows else ""
    return parts + ([f"{tried.rows_kept:,}{of_all} rows"] if tried.rows_kept else [])


def _time(tried: Tried) -> list[str]:
    if tried.step_seconds is None:
        return []
    step = f"About {_duration(tried.step_seconds)} a step, on the largest batch"
    return [
        f"{step}; up to {_duration(tried.step_seconds * tried.steps)} for {tried.steps:,} steps."
        if tried.steps
        else f"{step}."
    ]


def _duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds:.2f} s"


def _stage_lines(stage: Stage, reason: str, console: Console) -> list[str]:
    start = f"{stage.name:<14}{console.paint(stage.outcome, _COLOURS[stage.outcome])}"
    gap = " " * (len("skipped  ") - len(stage.outcome))
    if stage.outcome != "skipped":
        return [f"{start}{gap}{stage.seconds:.1f} s"]
    first, *rest = console.wrap(reason, LABEL_WIDTH + _REASON_COLUMN) or [""]
    return [f"{start}{gap}{first}".rstrip(), *(" " * _REASON_COLUMN + line for line in rest)]


def _memory(measured: Measured, estimate: Estimate | None) -> list[str]:
    phases = []
    for phase in ("load", "prepare", "train"):
        if mib := getattr(measured, f"{phase}_peak_mib"):
            beside = f" (predicted {size(getattr(estimate, f'{phase}_peak_mib'))})" if estimate else ""
            phases.append(f"{phase} {size(mib)}{beside}")
    return listed(phases)


def _depths(measured: Measured) -> str:
    if len(measured.per_gpu_mib) > 1:
        return f"These are the fullest GPU's tensors. By GPU: {', '.join(map(size, measured.per_gpu_mib))}."
    if len(measured.depths) == 1:
        return "These are its tensors, with every layer."
    return "These are its tensors, extrapolated from {} and {} layers.".format(*measured.depths)
