"""How TRL packs rows and offloads activations: trainer/sft_trainer.py and models/activation_offloading.py."""

from __future__ import annotations

from preflight.job.formats.reading import is_off
from preflight.job.techniques import LIGER_FUSIONS, Rows, Techniques
from preflight.trainers.start import Start

_NAME = "trl"


def techniques(start: Start) -> Techniques:
    job = start.job
    offloads = not is_off(job.train_args.get("activation_offloading"))
    return Techniques(
        rows=_rows(start),
        skips_padding=not is_off(job.train_args.get("padding_free")),
        offloads_inputs=offloads,
        stashes_saved=offloads,
        fusions=LIGER_FUSIONS if job.loss == "liger" else (),
    )


def _rows(start: Start) -> Rows:
    """Return how a batch holds its rows. Without flash-attn, transformers makes a mask from the texts' positions."""
    job, given = start.job, start.job.train_args
    is_packed = not is_off(given.get("packing")) and given.get("packing_strategy") != "wrapped"
    is_packed &= start.at_least(_NAME, 0, 19)
    is_joined = not is_off(given.get("padding_free")) or (is_packed and not start.at_least(_NAME, 1, 20))
    if job.task.loss != "cross-entropy" or not (is_packed or is_joined):
        return "padded"
    if any(name in (job.attn or "") for name in ("flash", "flex")) or not start.at_least("transformers", 4, 54):
        return "unpadded"
    return "joined" if is_joined else "masked"
