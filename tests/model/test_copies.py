"""Other owners' copies of the catalogue's models, when the hub can't be asked."""

import pytest

from preflight.base.errors import InputError
from preflight.model.as_json import model_from_json, model_to_json
from preflight.model.find import find_model
from preflight.model.record import Quantization
from preflight.model.sources import catalogue
from tests.model.samples import LLAMA, write_model

BNB = Quantization("bitsandbytes", 4, double_quant=True)


@pytest.mark.parametrize(
    ("name", "original", "quantization"),
    [
        ("unsloth/Qwen3-8B", "Qwen/Qwen3-8B", None),
        ("NousResearch/Llama-3.2-1B", "meta-llama/Llama-3.2-1B", None),
        ("LLM-Research/Meta-Llama-3.2-3B", "meta-llama/Llama-3.2-3B", None),
        ("unsloth/llama-3-70b-Instruct", "meta-llama/Meta-Llama-3-70B-Instruct", None),
        ("modelscope/Llama-2-70b-chat-ms", "meta-llama/Llama-2-70b-chat-hf", None),
        ("01ai/Yi-6B", "01-ai/Yi-6B", None),
        ("unsloth/Nemotron-3-Nano-30B-A3B", "nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", None),
        ("unsloth/gpt-oss-20b", "openai/gpt-oss-20b", Quantization("mxfp4", 4)),
        ("unsloth/gpt-oss-20b-BF16", "openai/gpt-oss-20b", None),
        ("unsloth/Qwen2.5-Coder-7B-bnb-4bit", "Qwen/Qwen2.5-Coder-7B", BNB),
        ("unsloth/qwen3-8b-unsloth-bnb-4bit", "Qwen/Qwen3-8B", BNB._replace(partial=True)),
        ("swift/Qwen3-8B-AWQ", "Qwen/Qwen3-8B", Quantization("awq", 4)),
    ],
)
def test_a_mirrors_copy_has_its_own_name_and_the_originals_shape(name, original, quantization, env):
    model = find_model(name, env)
    assert (model.name, model.found_in, model.figures_from, model.copy_of) == (name, "catalogue", "copy", original)
    assert (model.shape, model.quantization) == (catalogue.look_up(original).shape, quantization)
    assert f"judged as a copy of {original}" in model.skipped[0].reason
    assert model_from_json(model_to_json(model)) == model


@pytest.mark.parametrize("name", ["someone/Qwen3-8B", "Qwen/Qwen3-8B-GPTQ-Int8"])
def test_any_other_owner_has_only_the_same_name(name, env):
    model = find_model(name, env)
    assert (model.figures_from, model.copy_of) == ("namesake", "Qwen/Qwen3-8B")


def test_only_a_mirror_drops_the_hf_ending(env):
    assert find_model("OpenGVLab/InternVL3_5-8B", env).found_in is None


def test_a_converted_copy_is_not_taken_for_its_original(env):
    assert find_model("unsloth/phi-4-unsloth-bnb-4bit", env).model_type == "llama"
    assert find_model("LLM-Research/phi-4", env).model_type == "phi3"


def test_a_mistyped_owner_is_a_typo_except_on_modelscope(env):
    with pytest.raises(InputError, match="did you mean Qwen/Qwen3-8B"):
        find_model("Qwne/Qwen3-8B", env)
    assert find_model("Qwne/Qwen3-8B", {**env, "USE_MODELSCOPE_HUB": "true"}).figures_from == "namesake"


def test_a_downloaded_copy_is_read_from_the_cache_of_the_jobs_hub(tmp_path, env):
    caches = tmp_path / "home" / ".cache"
    write_model(caches / "huggingface/hub/models--unsloth--Qwen3-8B/snapshots/abc", LLAMA)
    write_model(caches / "modelscope/hub/models/unsloth/Qwen3-8B", LLAMA)
    model = find_model("unsloth/Qwen3-8B", env)
    assert (model.found_in, model.model_type, model.is_borrowed) == ("huggingface-cache", "llama", False)
    assert find_model("unsloth/Qwen3-8B", {**env, "USE_MODELSCOPE_HUB": "1"}).found_in == "modelscope-cache"


@pytest.mark.parametrize("written", ["$SCRATCH/hf", "${SCRATCH}/hf"])
def test_a_variable_in_the_caches_path(written, tmp_path, env):
    write_model(tmp_path / "hf/hub/models--acme--tiny/snapshots/abc", LLAMA)
    assert find_model("acme/tiny", {**env, "HF_HOME": written, "SCRATCH": str(tmp_path)}).shape.layers == 3


@pytest.mark.parametrize(
    ("skipped", "partial"), [(None, False), (["lm_head"], False), (["lm_head", "model.layers.1.mlp"], True)]
)
def test_a_config_says_that_some_layers_stay_in_16_bits(skipped, partial, tmp_path, env):
    config = {**LLAMA, "quantization_config": {"load_in_4bit": True, "llm_int8_skip_modules": skipped}}
    assert find_model(write_model(tmp_path / "model", config), env).quantization.partial == partial
