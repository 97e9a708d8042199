"""The libraries' silent choices, on both sides of each bound."""

import pytest

from preflight.job.record import Job
from preflight.machine.record import Machine
from preflight.memory.loading import MIB, load_and_prepare
from preflight.memory.module_group import whole_model
from preflight.memory.resolved_job import resolve_choices
from preflight.model.architecture.components import count_params
from preflight.model.architecture.config import read_shape
from preflight.model.sources.catalogue import look_up


def resolved_job_of(name, packages, **settings):
    model = look_up(name)
    return resolve_choices(Machine(packages=packages), model, model.shape, Job(**settings), None)


def resident(name, transformers, **settings):
    resolved = resolved_job_of(name, {"transformers": transformers}, **settings)
    return load_and_prepare(resolved, whole_model(resolved.shape), None)


@pytest.mark.parametrize(
    ("name", "eager", "sdpa"),
    [
        ("llama-2-7b-hf", "4.35.2", "4.36.0"),
        ("phi-3-mini-4k-instruct", "4.44.2", "4.45.0"),
        ("gemma-2-2b", "4.45.0", "4.44.2"),
        ("gemma-2-2b", "4.47.1", "4.48.2"),
        ("flan-t5-base", "5.14.0", "5.15.0"),
    ],
)
def test_default_attention(name, eager, sdpa):
    assert resolved_job_of(name, {"transformers": eager}).kernel == "eager"
    assert resolved_job_of(name, {"transformers": sdpa}).kernel == "sdpa"


def test_baichuan2_13b_is_eager_without_xformers():
    assert resolved_job_of("baichuan2-13b-chat", {}).kernel == "eager"
    assert resolved_job_of("baichuan2-13b-chat", {"xformers": "0.0.22"}).kernel == "sdpa"
    assert resolved_job_of("baichuan2-7b-chat", {}).kernel == "sdpa"


def test_baichuan_13b_keeps_its_position_bias_only_for_inference():
    inference, full = (resident("baichuan2-13b-chat", "4.33.3", method=each).weights for each in ("inference", "full"))
    assert inference - full == 40 * 4096**2 * 2


@pytest.mark.parametrize(
    ("name", "before", "after", "size"),
    [
        ("mistral-7b-v0.1", "4.41.2", "4.42.0", 512 * MIB),
        ("mixtral-8x7b-v0.1", "4.47.1", "4.48.0", 512 * MIB),
        ("llama-2-7b-hf", "4.38.2", "4.39.0", 16 * MIB),
        ("gpt2", "5.1.0", "5.2.0", 12 * MIB),
    ],
)
def test_buffers_that_a_release_dropped(name, before, after, size):
    assert resident(name, before).weights - resident(name, after).weights == size


def test_falcon_is_left_unquantized_by_new_releases():
    falcon = {"model_type": "falcon", "num_hidden_layers": 4, "hidden_size": 1024, "num_attention_heads": 8}
    shape = read_shape({**falcon, "vocab_size": 100})

    def bytes_per_weight(transformers):
        machine = Machine(packages={"transformers": transformers})
        resolved = resolve_choices(machine, look_up("gpt2"), shape, Job(quant="4bit"), None)
        return load_and_prepare(resolved, whole_model(shape), None).weights / count_params(shape)

    assert bytes_per_weight("5.4.0") < 0.6
    assert bytes_per_weight("5.5.0") >= 2


def test_custom_code_keeps_its_experts_apart():
    assert not resolved_job_of("deepseek-moe-16b-base", {"transformers": "5.0.0"}).behaviour.fuses_experts
    assert resolved_job_of("deepseek-v2-lite", {"transformers": "5.0.0"}).behaviour.fuses_experts


def test_a_quantized_embedding_is_packed_like_a_layer():
    shape = look_up("chatglm-6b-int4").shape
    plain, packed = (
        resident(name, "4.30.2", dtype="fp16").weights for name in ("chatglm-6b-int4", "chatglm-6b-int4-qe")
    )
    assert plain - packed == pytest.approx(1.5 * shape.vocab * shape.hidden, rel=0.01)
