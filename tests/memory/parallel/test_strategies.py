import subprocess
import sys

import pytest

from preflight.base.findings import Skip
from preflight.job.record import Job
from preflight.machine.cards import common_cards
from preflight.machine.record import Machine
from preflight.memory.estimate import cards_that_fit, estimate_memory
from tests.memory.parallel.builders import LLAMA, SHAPE, bytes_per_param, cards, estimate

FULL = {"method": "full", "optim": "adamw_torch_fused", "seq_len": 64}
WAYS = [{"strategy": name} for name in ("ddp", "dp", "zero1", "zero2", "zero3", "fsdp")] + [{"device_map": True}]
JOBS = [
    {},
    FULL,
    {"quant": "4bit", "kbit_upcast": True, "grad_accum": 4, "eval_batch_size": 2},
    {"method": "prefix"},
    {"method": "inference", "optim": "galore_adamw"},
    {**FULL, "objective": "dpo", "offload": "all"},
]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("on", [(), (81000,), (81000, 40000, 24000)])
def test_every_strategy_gives_figures_that_add_up(way, job, on):
    result = estimate(on, gpus=3, **way, **job)
    assert len(result.per_gpu) == 3
    assert sum(result.breakdown.values()) == result.peak_allocated_mib
    assert min(result.breakdown.values()) > 0
    assert result.required_mib == result.peak_allocated_mib + result.context_mib + result.fragmentation_mib
    assert any("never measured on real multi-GPU" in caveat for caveat in result.caveats)
    assert len(on) == 3 or result.fit in ("unknown", "no")


@pytest.mark.parametrize(("strategy", "expected"), [("ddp", 10), ("zero2", 2 + 20 / 4), ("fsdp", 16 / 4)])
def test_bytes_per_parameter(strategy, expected):
    peak = estimate(gpus=4, strategy=strategy, **FULL).peak_allocated_mib
    assert bytes_per_param(peak) == pytest.approx(expected, rel=0.08)


def test_fsdp_keeps_whole_gradients_while_it_accumulates():
    once, often = (estimate(gpus=8, strategy="fsdp", grad_accum=steps, **FULL) for steps in (1, 8))
    assert bytes_per_param(often.peak_allocated_mib - once.peak_allocated_mib) == pytest.approx(1.5, rel=0.1)


def test_the_smaller_card_decides():
    result = estimate((81000, 10000), gpus=2, strategy="ddp")
    assert (result.fit, result.available_mib) == ("no", 10000)
    assert [gpu.fit for gpu in result.per_gpu] == ["fits", "no"]


def test_an_assumed_card_stands_for_all():
    machine = Machine(gpus=cards(81000), gpu_assumed=True)
    assert estimate_memory(machine, LLAMA, Job(gpus=4, strategy="ddp")).fit == "fits"


def test_data_parallel_gathers_every_gpus_logits_on_the_first():
    result = estimate(gpus=8, strategy="dp", batch_size=4)
    assert result.peak_moment == "gathering the outputs"
    assert result.breakdown["logits"] == 10 * 4 * 512 * SHAPE.vocab * 4 // 2**20
    assert result.per_gpu[0].peak_allocated_mib > result.per_gpu[1].peak_allocated_mib


@pytest.mark.parametrize(
    ("given", "elements"), [("auto", 4096**2), ("2e8", 2e8), (2e8, 2e8), (None, 5e8), ("lots", 5e8), (-1, 5e8)]
)
def test_the_bucket_comes_from_the_deepspeed_config(given, elements):
    config = {"zero_optimization": {"stage": 3, "reduce_bucket_size": given}}
    assert estimate(gpus=2, strategy="zero3", deepspeed=config).breakdown["buffers"] == round(2 * elements / 2**20)


@pytest.mark.parametrize("way", [{}, {"gpus": 4, "strategy": "zero3"}, {"gpus": 4, "strategy": "fsdp"}])
def test_full_dpo_holds_a_reference_model(way):
    sft, dpo = (estimate(objective=objective, **FULL, **way).breakdown["weights"] for objective in ("sft", "dpo"))
    assert bytes_per_param(dpo - sft) == pytest.approx(2 / way.get("gpus", 1), rel=0.01)


def test_a_device_map_pools_the_cards():
    assert estimate((10000,)).fit == "no"
    assert estimate((10000, 10000), gpus=2, device_map=True).fit == "fits"


def test_a_device_map_on_one_card_changes_nothing():
    assert estimate(device_map=True).peak_allocated_mib == estimate().peak_allocated_mib


def test_a_spill_stops_training_but_not_generating():
    training, generating = (estimate((10000,), device_map=True, method=method) for method in ("lora", "inference"))
    assert training.spilled_mib == generating.spilled_mib > 0
    assert (training.fit, generating.fit) == ("no", "fits")


def test_what_has_no_estimate():
    assert isinstance(estimate(gpus=2, device_map=True, strategy="ddp"), Skip)
    assert isinstance(estimate(optim="galore_adamw"), Skip)


def test_caveats_are_rare():
    assert estimate().caveats == ()
    assert "Paged" in estimate(optim="paged_adamw_32bit", lora_rank=64).caveats[0]
    assert "flash-attn" in estimate(attn="flash_attention_2").caveats[0]
    assert estimate(trainer="axolotl").caveats == ()


@pytest.mark.parametrize("job", [Job(), Job(quant="4bit"), Job(gpus=2, device_map=True), Job(gpus=4, strategy="fsdp")])
def test_cards_that_fit_are_those_that_an_estimate_accepts(job):
    fits = [estimate_memory(Machine(gpus=(card,) * job.gpus), LLAMA, job).fit == "fits" for card in common_cards()]
    assert cards_that_fit(Machine(), LLAMA, job) == tuple(card for card, fit in zip(common_cards(), fits) if fit)


def test_one_gpu_imports_no_parallel_code():
    script = (
        "import sys, preflight; preflight.check(model='chatglm2-6b'); print('preflight.memory.parallel' in sys.modules)"
    )
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "False\n"
    )
