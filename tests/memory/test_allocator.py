"""The allocator's model, against histories recorded on a GPU, and the verdict near the edge."""

from pathlib import Path

import pytest

from preflight.machine.record import Machine
from preflight.memory import overhead
from preflight.memory.allocator.caching import Allocator, free
from preflight.memory.allocator.script import script_of
from preflight.memory.allocator.settings import MIB, VARIABLE, Settings, read_settings, settings_on
from preflight.memory.trace import ops
from preflight.memory.trace.autograd import Tape, backward, record
from preflight.memory.trace.ledger import Ledger
from tools import memory_rows
from tools.measure_trainers.rows import read_rows
from tools.replay_allocator import agreement

HISTORIES = read_rows(Path(__file__).parents[1] / "fixtures" / "allocator" / "histories.jsonl.xz")
RUNS = {row["id"]: row for row in memory_rows.read_rows("memory.jsonl")}
EXPANDS = "expandable_segments:True"


@pytest.mark.parametrize("history", HISTORIES, ids=lambda history: history["id"])
def test_it_holds_what_torch_did_after_every_allocation(history):
    result = agreement(history)
    assert result.agreed == result.allocations > 5000


def test_it_runs_out_where_torch_did():
    history = next(history for history in HISTORIES if history["events"] and "cap" in history["id"])
    allocator, handles = Allocator(Settings(), 11211 * MIB), []
    for kind, value, *_ in history["events"]:
        if kind == "a":
            handles.append(allocator.allocate(value))
        elif kind == "f":
            free(handles[-value])
        elif kind == "oom":
            assert allocator.peak_reserved <= 11211 * MIB
            allocator.allocate(value)
            break
    assert allocator.peak_reserved > 11211 * MIB


@pytest.mark.parametrize(
    ("expands", "is_pinned", "needed"), [(False, False, 600), (False, True, 1000), (True, True, 640)]
)
def test_a_small_tensor_keeps_a_segment_unless_it_is_expandable(expands, is_pinned, needed):
    allocator = Allocator(Settings(expands), 700 * MIB)
    free(allocator.allocate(400 * MIB))
    if is_pinned:
        allocator.allocate(40 * MIB)
    allocator.allocate(600 * MIB)
    assert allocator.peak_reserved == needed * MIB


@pytest.mark.parametrize(
    ("text", "size", "rounded"),
    [
        ("", 1, 512),
        ("max_split_size_mb:128,roundup_power2_divisions:[", 1200, 1536),
        ("roundup_power2_divisions:4", 1200 * MIB, 1280 * MIB),
        ("roundup_power2_divisions:[32:256,64:128,>:2]", 33 * MIB + 1, 33 * MIB + 2**17),
        ("roundup_power2_divisions:[32:256,64:128,>:2]", 130 * MIB, 192 * MIB),
    ],
)
def test_sizes_are_rounded_as_the_settings_say(text, size, rounded):
    assert read_settings(text).rounded(size) == rounded


@pytest.mark.parametrize(
    ("variable", "torch", "system", "expands"),
    [
        (VARIABLE, "2.4.0", "linux", True),
        (VARIABLE, "2.0.1", "linux", False),
        (VARIABLE, "2.9.0", "windows", False),
        ("PYTORCH_ALLOC_CONF", "2.9.0", "linux", True),
        ("PYTORCH_ALLOC_CONF", "2.6.0", "linux", False),
    ],
)
def test_segments_expand_where_torch_can_do_that(variable, torch, system, expands):
    machine = Machine(os=system, packages={"torch": torch}, env={variable: EXPANDS})
    assert settings_on(machine).expands == expands


def test_a_repeat_is_written_out_as_its_layers_would_be():
    def traced(repeats):
        tape = Tape(Ledger(), None)
        carried = [tape.empty(MIB, "fp32")]
        record(carried[0], [], leaf=True)
        for times in repeats:
            tape.repeat(times, lambda x: ops.scale(ops.pointwise(ops.scale(x))), carried)
        backward(tape, carried[0].node, [tape.block(carried[0].size)])
        script, alive, most = script_of(tape.ledger.journal), 0, 0
        for action, *_ in script.actions:
            alive += {"allocate": 1, "free": -1}.get(action, 0)
            most = max(most, alive)
        return most, alive, tape.ledger.peak.size // (4 * MIB)

    most, left, peak = traced([9])
    assert (most, left) == (peak, 0)
    assert most == traced([1] * 9)[0]


def test_a_replay_holds_what_a_run_held(monkeypatch):
    from preflight.memory.allocator.replay import Replay

    held = []
    monkeypatch.setattr(overhead, "_NEAR_BYTES", 2**60)
    monkeypatch.setattr(overhead, "_replayed", lambda _, cycle, *rest: held.append(Replay(cycle, Settings())) or 0)
    row = RUNS["llama-3.1-8b-a07"]
    memory_rows.predict(row)
    assert held[0].peak_reserved() / MIB == pytest.approx(row["measured"]["peak_reserved_mib"], rel=0.01)


def test_only_a_job_near_the_edge_is_replayed(monkeypatch):
    calls, replayed = [], overhead._replayed
    monkeypatch.setattr(overhead, "_replayed", lambda *given: calls.append(given) or replayed(*given))
    row = RUNS["llama-3.1-8b-a07"]
    fits = [(memory_rows.predict({**row, "free_mib": free}).fit, len(calls)) for free in (9000, 40000, 13000)]
    assert fits == [("no", 0), ("fits", 0), ("fits", 1)]
