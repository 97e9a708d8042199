import json
import subprocess
import sys
from pathlib import Path

import pytest

from preflight.base.errors import InputError
from preflight.model.find import find_model
from tests.model.samples import CHATGLM2, LLAMA, write_model


@pytest.mark.parametrize(
    "name",
    [
        "chatglm2-6b",
        " ChatGLM2-6B ",
        "thudm/chatglm2-6b",
        "zai-org/chatglm2-6b",
        "ZhipuAI/chatglm2-6b/",
        "https://huggingface.co/THUDM/chatglm2-6b/tree/main",
    ],
)
def test_spellings_of_one_name(name, env):
    model = find_model(name, env)
    assert (model.name, model.found_in, model.shape.layers) == ("THUDM/chatglm2-6b", "catalogue", 28)


def test_a_bare_name_means_the_publisher_and_not_a_mirror(env):
    assert find_model("meta-llama-3-8b", env).name == "meta-llama/Meta-Llama-3-8B"


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("chatgml2-6b", "THUDM/chatglm2-6b"),
        ("chatglm2_6b", "THUDM/chatglm2-6b"),
        ("THUDM/chatglm2-6", "THUDM/chatglm2-6b"),
        ("THUMD/chatglm2-6b", "THUDM/chatglm2-6b"),
        ("Qwen/Qwen2.5-7B-Instuct", "Qwen/Qwen2.5-7B-Instruct"),
        ("meta-llama/Lama-2-7b-hf", "meta-llama/Llama-2-7b-hf"),
        ("meta-llama/Llamma-2-7b-hf", "meta-llama/Llama-2-7b-hf"),
    ],
)
def test_an_obvious_typo_is_refused_offline(typed, meant, env):
    with pytest.raises(InputError, match=f"did you mean {meant}"):
        find_model(typed, env)


@pytest.mark.parametrize(
    "name",
    [
        "Qwen/Qwen2.5-9B",
        "facebook/opt-66b",
        "facebook/galactica-13b",
        "google/gemma-3-1b-qat",
        "THUDM/glm-4v-9b",
        "Qwen/Qwen2.5-7B-Instruct-GGUF",
        "someone/chatglm2-6b-legal",
        "unsloth/Qwen2.5-9B-bnb-4bit",
        "Qwen2.5-14B-AWQ",
    ],
)
def test_a_plausible_sibling_is_unknown_offline(name, env):
    model = find_model(name, env)
    assert (model.found_in, model.shape) == (None, None)
    assert [skip.id for skip in model.skipped] == ["model"]
    assert "offline" in model.skipped[0].reason


def test_a_folder_beats_the_catalogue(tmp_path, env):
    write_model(tmp_path / "gpt2", LLAMA)
    model = find_model("gpt2", env)
    assert (model.found_in, model.model_type, model.shape.layers) == ("folder", "llama", 3)


def test_a_folder_and_its_config_are_one_model_with_no_path_in_it(tmp_path, env):
    folder = write_model(tmp_path / "home" / "模型 一", LLAMA, {"model.safetensors": "", "tokenizer.json": ""})
    model = find_model(folder, env)
    assert (model.name, model.weight_format, model.tokenizer_format) == ("模型 一", "safetensors", "json")
    assert model.skipped == ()
    assert find_model(folder + "/config.json", env) == find_model("~/模型 一/", env) == model


def test_a_config_alone_describes_a_model(tmp_path, env):
    model = find_model(write_model(tmp_path / "opt-1.3b", {**LLAMA, "model_type": "opt"}), env)
    assert model.shape.layers == 3
    assert model.weight_format is None
    assert [skip.id for skip in model.skipped] == ["model-files"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_under_any_name_and_encoding(encoding, tmp_path, env):
    (tmp_path / "mine.json").write_text(json.dumps(CHATGLM2), encoding=encoding)
    assert "nested-head" in find_model("mine.json", env).traits


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "has no config.json"),
        ({"config.json": "{"}, "not valid JSON"),
        ({"config.json": "{}"}, "no model_type"),
        ({"config.json": json.dumps({**LLAMA, "quantization_config": 4})}, "quantization_config"),
        ({"config.json": json.dumps({**LLAMA, "quantization_bit": "four"})}, "quantization_bit"),
        ({"adapter_config.json": '{"base_model_name_or_path": "gpt2"}'}, "adapter.*gpt2"),
    ],
)
def test_a_folder_that_is_no_model(files, message, tmp_path, env):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        find_model(str(tmp_path), env)


@pytest.mark.parametrize("name", ["", "./absent", "a/b/c", "two words", "x" * 5000, "a\nb\x1b[2J", "a\0b"])
def test_a_name_that_is_neither_folder_nor_id(name, env):
    with pytest.raises(InputError) as caught:
        find_model(name, env)
    assert str(caught.value).isprintable()
    assert len(str(caught.value)) < 300


def test_another_machines_path_gets_a_suggestion(env):
    with pytest.raises(InputError, match="did you mean THUDM/glm-4-9b-chat"):
        find_model("/absent/models/glm-4-9b-chat", env)


def test_the_catalogue_needs_no_slow_import(env):
    script = (
        "import sys; before = set(sys.modules); from preflight.model.find import find_model; "
        f"find_model('chatglm2-6b', {env!r}); print(*set(sys.modules) - before)"
    )
    imported = subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parents[2], text=True)
    assert not {"ast", "difflib", "subprocess", "tempfile", "huggingface_hub"} & set(imported.split())


def test_a_near_miss_offline_names_the_closest(env):
    (skip,) = find_model("chatglm2-6c", env).skipped
    assert "closest: THUDM/chatglm2-6b" in skip.reason
