"""How ms-swift shares the visible cards among its processes, and what it then refuses."""

from __future__ import annotations

from math import gcd
from typing import Iterator

from preflight.job.invocation import Refusal
from preflight.trainers.start import Start
from preflight.trainers.swift import started
from preflight.trainers.swift.presets import FSDP_PRESET
from preflight.trainers.swift.started import first_on, since


def _one_for_each(start: Start) -> str:
    cards, processes = started.cards(start), started.local_processes(start)
    return f"Put `NPROC_PER_NODE={cards}` before the command, or list only {processes} in CUDA_VISIBLE_DEVICES."


def _keeps_cards_for_generation(start: Start) -> bool:
    return not since(start, 3, 6) and bool(first_on(start, "use_vllm", "use_lmdeploy"))


def cards_are_shared_evenly(start: Start) -> Iterator[Refusal]:
    cards, processes = started.cards(start), started.local_processes(start)
    if cards > processes and cards % processes and not _keeps_cards_for_generation(start):
        message = f"ms-swift can't share {cards} visible cards evenly among {processes} processes."
        yield Refusal("conflict", message, _one_for_each(start))


def split_model_is_taken(start: Start) -> Iterator[Refusal]:
    cards, processes = started.cards(start), started.local_processes(start)
    if cards < 2 * processes or cards % processes or _keeps_cards_for_generation(start):
        return
    releases = {"deepspeed": (3,), "use_liger_kernel": (3, 5), "fsdp": (3, 12)}
    if started.rlhf_type(start) in ("grpo", "gkd"):
        releases["use_vllm"] = (3, 6)
    if key := first_on(start, *(key for key, release in releases.items() if since(start, *release))):
        who = "its one process" if processes == 1 else f"each of its {processes} processes"
        message = (
            f"ms-swift splits the model over {cards // processes} cards in {who}, and refuses {start.place(key)} then."
        )
        yield Refusal("conflict", message, _one_for_each(start))


def fsdp_is_named_rightly(start: Start) -> Iterator[Refusal]:
    named = start.get("fsdp")
    if not start.is_on("fsdp") or isinstance(named, dict) or str(named).endswith(".json"):
        return
    if not since(start, 3, 12):
        if named == FSDP_PRESET:
            yield Refusal("value", f"ms-swift has the {FSDP_PRESET} preset from 3.12.", wants=("ms-swift>=3.12",))
    elif named != FSDP_PRESET and not str(named).startswith("{"):
        message = f"{start.place('fsdp')} takes a preset or a JSON file, and not the Trainer's options."
        yield Refusal("value", message, f"Set {start.setting({'fsdp': FSDP_PRESET})}")


def sequences_can_be_split(start: Start) -> Iterator[Refusal]:
    size, shape = int(start.number("sequence_parallel_size", 1)), start.model and start.model.shape
    if size < 2:
        return
    place = start.place("sequence_parallel_size")
    needs_ring = shape and gcd(shape.kv_heads, size) < size and since(start, 3, 9)
    if shape and needs_ring and not first_on(start, "padding_free", "packing"):
        message = f"{place} doesn't divide the model's {shape.kv_heads} key-value heads, so it needs padding_free."
        yield Refusal("conflict", message, f"Set {start.setting({'padding_free': True})}")
    processes = started.all_processes(start)
    if processes % size:
        message = f"{place} is {size}, which doesn't divide the number of processes, {processes}."
        fix = f"Set {start.setting({'sequence_parallel_size': gcd(size, processes)})}, or change NPROC_PER_NODE."
        yield Refusal("conflict", message, fix, fails_if=started.process_guess(start))


RULES = started.unless_megatron(
    cards_are_shared_evenly, split_model_is_taken, fsdp_is_named_rightly, sequences_can_be_split
)
