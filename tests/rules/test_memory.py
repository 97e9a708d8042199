import pytest

import preflight
from preflight.job.record import Job
from preflight.memory.estimate import estimate_memory
from tests.rules import builders
from tests.setups import RTX_2080_TI, WORKING, write_json


@pytest.fixture
def memory_finding(tmp_path):
    def find(gpu=RTX_2080_TI, **job):
        report = preflight.check(machine=write_json(tmp_path / "machine.json", {**WORKING, "gpus": [gpu]}), **job)
        found = [finding for finding in report.findings if finding.id in ("out-of-memory", "memory-tight")]
        assert len(found) <= 1
        return found[0] if found else None

    return find


QLORA = {"model": "chatglm2-6b", "quant": "4bit"}


def test_a_job_that_fits_is_quiet(memory_finding):
    assert memory_finding(**QLORA) is None


def test_weights_that_dont_fit_fail_while_loading(memory_finding):
    finding = memory_finding(model="chatglm2-6b")
    assert (finding.id, finding.severity) == ("out-of-memory", "error")
    assert finding.message.startswith("Loading")
    assert "--quant 4bit" in finding.fix


def test_a_large_batch_names_the_phase_and_the_largest_part(memory_finding):
    finding = memory_finding(**QLORA, batch_size=16, seq_len=1024)
    assert finding.severity == "error"
    assert finding.message.startswith("Training")
    assert "largest part is the logits" in finding.message
    assert "--batch-size 2 --grad-accum 8" in finding.fix


def test_running_out_on_a_guessed_length_is_a_warning(memory_finding):
    finding = memory_finding(**QLORA, batch_size=32)
    assert (finding.id, finding.severity) == ("out-of-memory", "warning")
    assert "assumed" in finding.message


def test_the_default_evaluation_batch_only_warns(memory_finding, tmp_path):
    arguments = {"per_device_train_batch_size": 1, "gradient_checkpointing": True, "evaluation_strategy": "epoch"}
    job = {**QLORA, "seq_len": 2048, "config": write_json(tmp_path / "args.json", arguments)}
    by_default, given = memory_finding(**job), memory_finding(**job, eval_batch_size=8)
    assert (by_default.severity, given.severity) == ("warning", "error")
    assert "evaluation" in given.message
    assert "--eval-batch-size 1" in given.fix


def test_too_little_room_for_fragmentation_is_tight(memory_finding):
    needs = preflight.check(**QLORA, assume_gpu="RTX 2080 Ti", batch_size=4, seq_len=512).memory
    free = needs.required_mib - needs.fragmentation_mib // 2
    gpu = {**RTX_2080_TI, "total_mib": free + 200, "free_mib": free}
    finding = memory_finding(gpu, **QLORA, batch_size=4, seq_len=512)
    assert (finding.id, finding.severity) == ("memory-tight", "warning")


def test_expandable_segments_are_a_fix_where_they_are_enough(tmp_path):
    job = {"model": "qwen2.5-0.5b", "batch_size": 2, "seq_len": 2048}

    def check(free_mib, **env):
        gpu = {**RTX_2080_TI, "total_mib": free_mib + 200, "free_mib": free_mib}
        packages = {**WORKING["packages"], "torch": "2.4.0+cu118", "transformers": "4.46.3"}
        machine = {**WORKING, "packages": packages, "gpus": [gpu], "env": env}
        return preflight.check(machine=write_json(tmp_path / "machine.json", machine), **job)

    needs = check(40000).memory
    free = needs.required_mib - needs.fragmentation_mib * 2 // 3
    tight = next(finding for finding in check(free).findings if finding.id == "memory-tight")
    assert tight.fix.startswith("`export PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True`")
    assert check(free, PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True").memory.fit == "fits"


def test_another_process_is_named_where_it_is_the_cause(memory_finding):
    busy = {**RTX_2080_TI, "free_mib": 2000, "processes": [{"pid": 4242, "name": "ollama", "used_mib": 9000}]}
    finding = memory_finding(busy, **QLORA)
    assert "ollama 4242" in finding.message
    assert finding.fix.startswith("Stop the other processes")
    assert "ollama" not in memory_finding(busy, model="llama-2-13b-hf").message


def test_a_device_map_that_spills_is_one_finding_with_the_advice(tmp_path):
    machine = write_json(tmp_path / "machine.json", WORKING)
    report = preflight.check("llama-2-13b-hf", machine=machine, quant="8bit", parallel="device-map")
    (finding,) = (finding for finding in report.findings if finding.severity == "error")
    assert finding.id == "load-spills-to-cpu"
    assert "--quant 4bit" in finding.fix


def test_an_inferred_shape_is_tight_within_its_margin():
    def estimate(model, free_mib):
        return estimate_memory(builders.machine(gpu=builders.A100._replace(free_mib=free_mib)), model, Job())

    inferred = builders.LLAMA._replace(shape_is_inferred=True)
    peak = estimate(builders.LLAMA, 40000).peak_allocated_mib
    shares = (0.7, 0.9, 1.2, 1.4)
    assert [estimate(builders.LLAMA, int(peak * share)).fit for share in shares] == ["no", "no", "fits", "fits"]
    assert [estimate(inferred, int(peak * share)).fit for share in shares] == ["no", "tight", "tight", "fits"]
    assert "25%" in estimate(inferred, 40000).caveats[0]
