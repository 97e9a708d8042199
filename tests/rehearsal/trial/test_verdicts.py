"""What trials on a GPU settle. The riders' events are written by hand, in place of the GPU."""

import pytest

import preflight
from preflight.base.gaps import TRY_IT
from preflight.job.record import Job
from preflight.rehearsal.process import Ending
from preflight.rehearsal.trial.outcome import Outcome
from preflight.rehearsal.trial.summary import needs_deeper_run, trial_from
from tests.rules.test_rehearsal import judged
from tests.setups import write_json
from tests.test_verdict import MACHINE

MIB = 2**20
GRPO = {"model": "qwen2.5-1.5b", "objective": "grpo"}


def outcome(layers, per_layer=100, ranks=1, more=(), failure=None, peaks=None):
    """A model of 28 layers. Its head is the peak of a few layers, and its optimizer that of all."""
    depth = {"layers": layers, "real_layers": 28, "pid": 0, "at": 0}
    peaks = peaks or {
        "load: weights 0": 500 + 50 * layers,
        "train: head": 3000 + 10 * layers,
        "train: optimizer": 1000 + per_layer * layers,
    }
    trained = {"event": "trained", "device": "cuda", "steps": 3, "total_steps": 10, "shape": [2, 512], "pid": 0}
    trained.update(step_seconds=0.1 + 0.01 * layers, params=[1000 + layers, layers])
    of_ranks = [
        {**trained, "rank": rank, "peaks": {str(rank): {name: (mib + rank) * MIB for name, mib in peaks.items()}}}
        for rank in range(ranks)
    ]
    events = [{"event": "cut", **depth}, {"event": "model", **depth}, *more, *([] if failure else of_ranks)]
    return Outcome(events, Ending("exited"), failure, 0, 1)


def trial(**how):
    return trial_from([outcome(2, **how), outcome(6, **how)], "landlock", Job(), has_gpu=True)


def raised(message, kind="RuntimeError"):
    frame = {"path": "lib/x.py", "line": 1, "function": "f", "code": ""}
    return {"stage": "train", "kind": "exception", "type": kind, "message": message, "frame": frame, "traceback": ""}


def test_each_moment_has_its_own_line_on_each_gpu():
    sampled = {"event": "sampled", "rows": 25600, "kept": 256, "is_scanned": True, "pid": 0}
    tried = trial(ranks=2, more=[sampled])
    assert (tried.memory.per_gpu_mib, tried.memory.load_peak_mib, tried.memory.depths) == ((3800, 3801), 1901, (2, 6))
    assert (tried.tried.step_seconds, tried.tried.steps, tried.memory.trainable_params) == (0.38, 1000, 28)


@pytest.mark.parametrize(
    ("shallow_middle", "peak"),
    [(1156, 1324 + 5 * 168), (900, 1324 + 5 * 168), (None, 1324 + 5 * 160)],
    ids=["of the same kind", "of a lighter kind", "absent"],
)
def test_a_peak_in_a_middle_layer_grows_as_the_ends_do(shallow_middle, peak):
    def moments(first, middle, last):
        places = {"first": first, "middle": middle, "last": last}
        return {f"train: backward, {place} layer": mib for place, mib in places.items() if mib}

    runs = [outcome(4, peaks=moments(1152, shallow_middle, 1006)), outcome(8, peaks=moments(1312, 1324, 1174))]
    assert trial_from(runs, "landlock", Job(), has_gpu=True).memory.peak_allocated_mib == peak


@pytest.mark.parametrize(
    ("per_layer", "verdict", "reasons"),
    [(100, "go", []), (790, "unknown", ["memory-tight"]), (1000, "no-go", ["out-of-memory"])],
)
@pytest.mark.parametrize("flags", [GRPO, {"model": "qwen2.5-72b", "method": "full"}, {}])
def test_a_measured_peak_gives_a_firm_verdict(tmp_path, flags, per_layer, verdict, reasons):
    report = judged(tmp_path, MACHINE, flags, trial(per_layer=per_layer), command="python train.py")
    again = preflight.check(machine=write_json(tmp_path / "report.json", report.to_dict()))
    for each in (report, again):
        assert (each.verdict, [reason.id for reason in each.reasons]) == (verdict, reasons)
        assert each.memory.peak_allocated_mib == 1000 + 28 * per_layer
    assert "extrapolated from 2 and 6 layers" in str(report) and "a step" in str(report)


def test_without_a_figure_the_gaps_about_memory_stay(tmp_path):
    spoiled = {"event": "unproved", "text": "memory: vLLM", "spoils_memory": True}
    report = judged(tmp_path, MACHINE, GRPO, trial(more=[spoiled]))
    assert [reason.id for reason in report.reasons] == ["not-modelled"] and "preflight try" not in str(report)


def test_an_unknown_verdict_names_try_only_where_that_would_settle_it(tmp_path):
    assert judged(tmp_path, MACHINE, GRPO, None).reasons[0].next_step == TRY_IT
    assert "preflight try" not in str(judged(tmp_path, {**MACHINE, "gpus": []}, {"model": "gpt2"}, None))


def test_a_few_layers_that_fill_the_card_are_an_error(tmp_path):
    first = outcome(2, failure=raised("CUDA out of memory. Tried to allocate 9 GiB", "OutOfMemoryError"))
    assert not needs_deeper_run(first, has_gpu=True)
    report = judged(tmp_path, MACHINE, GRPO, trial_from([first], "landlock", Job(), has_gpu=True))
    assert [reason.id for reason in report.reasons] == ["rehearsal-out-of-memory"]


@pytest.mark.parametrize(
    ("message", "event", "is_the_jobs"),
    [
        ("shapes cannot be multiplied", None, True),
        ("num_layers 2 should be divisible by 8", None, False),
        ("num_samples=0", None, True),
        ("num_samples=0", {"event": "sampled", "rows": 999, "kept": 9, "is_scanned": True}, False),
        ("probability tensor contains nan", None, True),
        ("probability tensor contains nan", {"event": "noise", "is_a_folder": False}, False),
        ("Error while deserializing header", {"event": "withheld"}, False),
        ("Max retries exceeded", None, False),
    ],
)
def test_a_failure_is_the_jobs_unless_the_trial_may_have_caused_it(tmp_path, message, event, is_the_jobs):
    outcomes = [outcome(layers, more=filter(None, [event]), failure=raised(message)) for layers in (2, 6)]
    outcomes = outcomes if needs_deeper_run(outcomes[0], has_gpu=True) else outcomes[:1]
    report = judged(tmp_path, MACHINE, {"model": "gpt2"}, trial_from(outcomes, "landlock", Job(), has_gpu=True))
    assert report.verdict == ("no-go" if is_the_jobs else "unknown")
