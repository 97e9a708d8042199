"""The tool that measures trainers, with stand-in jobs in place of a GPU's."""

import json
import math
import os
import struct
import subprocess
import sys
import threading
import time
import zipfile

import pytest

from tools.measure_trainers import archive, score
from tools.measure_trainers.checkpoints.weights import bytes_written, write_weights
from tools.measure_trainers.jobs.earlier import with_steps
from tools.measure_trainers.lay_out import lay_out
from tools.measure_trainers.rows import read_rows
from tools.measure_trainers.schedule import Limits, Schedule
from tools.measure_trainers.snapshot import alive_after, compact
from tools.measure_trainers.stacks import folders_of, layers_of
from tools.measure_trainers.turns import have_steps_ended
from tools.measure_trainers.workplace import Workplace

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the GPU's machine runs Linux")

CONFIG = {"model_type": "toy", "num_hidden_layers": 4, "layer_types": ["a", "b", "a", "b"]}
# As much of torch as the probe uses, with a card of 80 GiB whose peak a job sets.
TOY_TORCH = """
import sys
from types import SimpleNamespace as Space

peak, hooks, fraction, history = [0], [], [], []
def stats():
    sizes = {f"{name}_bytes": {"all": {"peak": peak[0]}} for name in ("allocated", "reserved", "requested")}
    return {**sizes, "allocation": {"all": {"allocated": len(history)}}}
def step():
    history.append({"action": "alloc", "addr": len(history), "size": 512, "stream": 0, "frames": []})
    for hook in hooks:
        hook()
memory = Space(_record_memory_history=lambda **_: None, _snapshot=lambda: {"device_traces": [history]})
cuda = Space(
    mem_get_info=lambda device: (0, 0), memory=memory, _lazy_call=lambda call: call(), memory_reserved=lambda: peak[0],
    is_initialized=lambda: True, synchronize=lambda: None, memory_stats_as_nested_dict=stats,
)
_C = Space(
    _cuda_setMemoryFraction=lambda share, device: fraction.append(share),
    _cudart=Space(cudaMemGetInfo=lambda device: (0, 80 * 2**30)),
    _cuda_resetPeakMemoryStats=lambda device: peak.__setitem__(0, 0),
)
nn = Space(Embedding=Space(forward=None))
sys.modules["torch.optim.optimizer"] = Space(
    register_optimizer_step_pre_hook=hooks.append, register_optimizer_step_post_hook=hooks.append
)
"""
TRAINS = "import torch; torch.peak[0] = 300 * 2**20; torch.step(); torch.step()\n"


def job(name, code, **more):
    about = {"id": name, "job": name, "stack": "toy", "model": "toy", "model_as": "Toy", "weights": False}
    data = {"form": "text", "prompt": 2, "answer": 3}
    run = {"command": [sys.executable, "train.py"], "files": {"train.py": code}, "data": data}
    return {**about, **run, "mode": "whole", "card_mib": 1024, "need_mib": 1024, **more}


@pytest.fixture
def place(tmp_path):
    place = Workplace(tmp_path / "work", has_gpu=False)
    for name, text in (("site/toy/torch/__init__.py", TOY_TORCH), ("models/toy/config.json", json.dumps(CONFIG))):
        (place.unpacked / name).parent.mkdir(parents=True)
        (place.unpacked / name).write_text(text)
    (place.folder / "toy.warm").touch()
    return place


def run(place, rows, seconds=120, gpu_mib=math.inf):
    left = Schedule(rows, place, Limits(time.time() + seconds, 8, gpu_mib, 120), place.folder, lambda _: None).run()
    return read_rows(place.folder / "rows.jsonl"), left


def test_a_job_is_capped_and_its_peak_outlives_a_reset(place):
    code = TRAINS + "assert torch.fraction == [1 / 80] and torch.cuda.mem_get_info() == (724 * 2**20, 2**30)\n"
    (row,), left = run(place, [job("one", code + "torch._C._cuda_resetPeakMemoryStats(0)", snapshot=True)])
    assert (row["outcome"], row["measured"]["peak_allocated_mib"], left) == ("trained", 300, [])
    (snapshot,) = read_rows(place.folder / row["snapshot_in"])
    assert (snapshot["id"], snapshot["is_whole"], snapshot["steps"]) == ("one", True, [1, 2])


def test_a_failure_keeps_its_log_and_blind_rows_are_apart(place):
    missing = job("missing", "", command=["no-such-trainer"])
    rows, _ = run(place, [job("bad", "raise KeyError('typo')"), missing, job("unseen", TRAINS, set="blind")])
    assert {row["id"]: row["outcome"] for row in rows} == {"bad": "failed", "missing": "failed"}
    assert any("KeyError: 'typo'" in row["log"] for row in rows)
    assert [row["id"] for row in read_rows(place.folder / "blind.jsonl")] == ["unseen"]
    assert {row["id"] for row in read_rows(place.folder / "details.jsonl.xz")} == {"bad", "missing"}


def test_a_job_that_ran_out_among_others_runs_again_with_room_for_its_cap(place):
    rows, _ = run(place, [job("full", "raise SystemExit('CUDA out of memory')", need_mib=100)])
    assert [(row["outcome"], row["need_mib"]) for row in rows] == [("unfinished", 100), ("oom", 1024)]


def test_jobs_wait_for_memory_and_end_at_the_deadline(place):
    rows, left = run(place, [job(name, "import time; time.sleep(600)") for name in "ab"], seconds=8, gpu_mib=2000)
    assert [(row["id"], row["outcome"]) for row in rows] == [("a", "unfinished")]
    assert [row["id"] for row in left] == ["b"]


def test_the_others_stand_still_during_timed_steps(place, tmp_path):
    beats, done = str(tmp_path / "beats"), str(tmp_path / "done")
    other = (
        f"import os, time\nwhile not os.path.exists({done!r}):\n    open({beats!r}, 'a').write('.'); time.sleep(0.01)\n"
    )
    timed = f"""
import os, time, torch
while not os.path.exists({beats!r}):
    time.sleep(0.01)
torch.step()
before = os.path.getsize({beats!r})
time.sleep(0.5)
after = os.path.getsize({beats!r})
open({done!r}, "w")
torch.step()
assert before == after
"""
    rows, _ = run(place, [job("other", other + TRAINS), job("timed", timed, alone="steps")])
    by_id = {row["id"]: row for row in rows}
    assert (by_id["timed"]["outcome"], by_id["timed"]["was_alone"]) == ("trained", True)
    assert by_id["other"]["outcome"] == "trained"
    assert by_id["other"]["paused_seconds"] >= 0.5


@pytest.mark.parametrize(
    ("ends", "now", "have_ended"),
    [([0], 20, False), ([0, 2], 6, False), ([0, 2], 8, True), ([0, 0.1], 0.5, False), ([*range(6)], 5, True)],
)
def test_steps_have_ended_after_the_last_or_a_silence(ends, now, have_ended):
    assert have_steps_ended(ends, now) is have_ended


def test_an_archive_gives_each_stack_its_releases_and_commands(tmp_path):
    for name, version in (("toy", "1"), ("toy", "2"), ("both", "1")):
        with zipfile.ZipFile(tmp_path / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{name}.py", f"def main():\n    import both; print({version})\n")
            wheel.writestr(f"{name}/same.txt", "x" * 2000)
            wheel.writestr("studio/large.js", "")
            wheel.writestr(f"{name}-{version}.dist-info/entry_points.txt", f"[console_scripts]\n{name} = {name}:main")
    stacks = {"old": {"toy": "1", "both": "1", "torch": "2"}, "new": {"toy": "2", "both": "1", "torch": "2"}}
    layers = layers_of(stacks, {"torch": "2"})
    assert layers == {"new+old": {"both": "1"}, "old": {"toy": "1"}, "new": {"toy": "2"}}
    archive.pack(tmp_path / "all.tar.xz", layers, tmp_path, {"jobs.jsonl": b"{}\n"})
    place = Workplace(tmp_path / "work")
    archive.unpack(tmp_path / "all.tar.xz", place.unpacked)
    assert read_rows(place.unpacked / "jobs.jsonl") == [{}]
    assert not list(place.unpacked.rglob("large.js"))
    for stack, printed in (("old", b"1\n"), ("new", b"2\n")):
        assert subprocess.check_output(["toy"], env=place.variables(stack)) == printed
    assert len({path.stat().st_ino for path in place.unpacked.rglob("same.txt")}) == 1
    assert [folder.name for folder in folders_of("old", place.unpacked / "site")] == ["new+old", "old"]


def test_a_job_is_laid_out_with_its_model_cut_and_the_one_file_of_weights(place, tmp_path):
    row = job("cut", "", layers=2, weights=True, data={"form": "pairs", "prompt": 2, "answer": 9, "shortest": 3})
    lay_out(row, tmp_path / "job", place.unpacked / "models", tmp_path / "weights")
    model = tmp_path / "job/models/Toy"
    assert json.loads((model / "config.json").read_text()) == {
        **CONFIG,
        "num_hidden_layers": 2,
        "layer_types": ["a", "b"],
    }
    assert os.readlink(model / "model.safetensors") == str(tmp_path / "weights/toy")
    lengths = [len(sample["chosen"].split()) for sample in read_rows(tmp_path / "job/data/train.jsonl")]
    assert (len(lengths), lengths[0], min(lengths), max(lengths)) == (32, 9, 3, 9)


def test_weights_are_noise_but_for_the_layers_that_no_job_loads(tmp_path):
    numpy = pytest.importorskip("numpy")
    names = ("model.layers.0.w", "model.layers.1.w", "visual.layers.1.w")
    tensors = {name: {"dtype": "BF16", "shape": [100, 50]} for name in names}
    may_go_on = threading.Event()
    may_go_on.set()
    write_weights(tmp_path / "weights", tensors, 1, may_go_on)
    content = (tmp_path / "weights").read_bytes()
    start = 8 + struct.unpack("<Q", content[:8])[0]
    assert json.loads(content[8:start])[names[2]]["data_offsets"] == [20000, 30000]
    values = (numpy.frombuffer(content[start:], "<u2").astype("<u4") << 16).view("<f4").reshape(3, -1)
    assert values.std(axis=1) == pytest.approx([0.02, 0, 0.02], abs=0.002)
    assert bytes_written(tensors, 1) == 20000


def test_a_history_is_kept_so_that_any_moment_can_be_replayed():
    frame = {"filename": "/venv/site-packages/peft/lora.py", "line": 7, "name": "forward"}
    call = {"filename": "/venv/site-packages/torch/nn/modules/module.py", "line": 1, "name": "_call_impl"}

    def alloc(address, size, frames):
        return {"action": "alloc", "addr": address, "size": size, "stream": 0, "frames": frames}

    history = [
        {"action": "segment_alloc", "addr": 0, "size": 2048},
        *(alloc(address, 100, [frame, call]) for address in (0, 512)),
        alloc(1024, 30, []),
        {"action": "free_requested", "addr": 0, "size": 100},
        {"action": "free_completed", "addr": 0, "size": 100},
        alloc(0, 40, []),
    ]
    snapshot = compact(history, [3, 4])
    assert snapshot["places"] == [("peft/lora.py:7 forward",), ()]
    assert (snapshot["peak"], snapshot["alive"]) == ({"bytes": 230, "event": 3}, [[0, 100, 2], [1, 30, 1]])
    assert (snapshot["events"][4], snapshot["steps"]) == (["f", 3], [5, 6])
    assert alive_after(snapshot["events"]) == [[0, 100, 1], [1, 30, 1], [1, 40, 1]]


def test_steps_are_changed_in_flags_configs_and_scripts():
    files = {"a.yaml": "max_steps: 3\n", "a.py": "Config(max_steps=3, r=3)"}
    changed = with_steps({"command": ["swift", "--max_steps", "3", "--rank", "3"], "files": files}, 6)
    assert changed["command"] == ["swift", "--max_steps", "6", "--rank", "3"]
    assert changed["files"] == {"a.yaml": "max_steps: 6\n", "a.py": "Config(max_steps=6, r=3)"}


def pair(name, peak=1005, step=1.1, verdict="go"):
    both = {"job": name, "outcome": "trained", "was_alone": True}
    memory = {"peak_allocated_mib": peak} if peak else None
    rehearsal = {"memory": memory, "tried": {"step_seconds": step}, "stages": [{"name": "import", "seconds": 20}]}
    trial = {"verdict": verdict, "rehearsal": rehearsal}
    return [
        {**both, "id": f"{name}-try", "mode": "try", "alone": "trial", "seconds": 45, "trial": trial},
        {**both, "id": name, "mode": "whole", "measured": {"peak_allocated_mib": 1000, "step_seconds": [9, 1, 1]}},
    ]


@pytest.mark.parametrize(
    ("last", "expected"),
    [
        ({}, {"passes": True, "jobs": 30, "peak_median": 0.005, "step_worst": 0.1, "seconds_beyond_imports": 25}),
        ({"peak": 960}, {"passes": False, "peak_worst": 0.04}),
        ({"peak": None}, {"passes": False, "peak_worst": 1.0, "without_a_peak": 1}),
        ({"step": 0.7}, {"passes": False, "step_worst": 0.3}),
        ({"verdict": "no-go"}, {"passes": False, "stopped": 1}),
    ],
)
def test_trials_are_scored_against_their_whole_jobs(last, expected):
    rows = [row for number in range(29) for row in pair(str(number))] + pair("last", **last)
    assert expected.items() <= score.figures(score.compare(rows)).items()


def test_the_blind_figure_is_of_each_jobs_first_trial():
    rows = [*pair("one", verdict="no-go"), *pair("one")]
    assert [score.compare(rows, first=first)[0].is_stopped for first in (True, False)] == [True, False]
