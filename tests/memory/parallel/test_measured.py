"""Predictions against ranks that were simulated on a GPU, and against DeepSpeed's own estimators."""

import pytest

from preflight.job.record import Job
from preflight.machine.record import Gpu, Machine
from preflight.memory.estimate import estimate_memory
from preflight.model.architecture.config import read_shape
from preflight.model.record import Model
from tests.memory.parallel.builders import MIB, PARAMS, SHAPE, estimate
from tools.memory_rows import read_rows

ROWS = read_rows("ranks.jsonl")


def predict(row):
    machine = Machine(packages=row["packages"], gpus=(Gpu(row["gpu"], (9, 0), 143771, 143000),) * row["job"]["gpus"])
    return estimate_memory(machine, Model("m", shape=read_shape(row["config"])), Job(**row["job"]))


def test_peaks_match_the_simulated_ranks():
    errors = sorted(abs(predict(row).peak_allocated_mib / row["peak_allocated_mib"] - 1) for row in ROWS)
    assert len(errors) >= 24
    assert errors[len(errors) // 2] < 0.01
    assert errors[-1] < 0.06


@pytest.mark.parametrize("row", [row for row in ROWS if row["job"]["offload"] != "none"])
def test_offload_covers_what_was_pinned(row):
    assert 0 < row["pinned_mib"] < predict(row).host.most_mib


@pytest.mark.parametrize("gpus", [2, 8])
def test_model_states_agree_with_deepspeed(gpus):
    stage2 = pytest.importorskip("deepspeed.runtime.zero.stage_1_and_2").estimate_zero2_model_states_mem_needs
    stage3 = pytest.importorskip("deepspeed.runtime.zero.stage3").estimate_zero3_model_states_mem_needs
    job = {"method": "full", "optim": "adamw_torch_fused", "seq_len": 8, "gpus": gpus}
    largest = SHAPE.vocab * SHAPE.hidden

    # Its formulas leave out the step's flattened gradients: 2 bytes a parameter in stage 2, one sub-group in stage 3.
    _, theirs = stage2(PARAMS, gpus, cpu_offload=False)
    ours = estimate(strategy="zero2", **job).peak_allocated_mib * MIB
    assert ours - 2 * PARAMS / gpus == pytest.approx(theirs, rel=0.01)
    _, theirs, _ = stage3(PARAMS, largest, gpus, cpu_offload=False)
    assert estimate(strategy="zero3", **job).peak_allocated_mib * MIB == pytest.approx(theirs, rel=0.25)
