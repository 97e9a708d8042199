import pytest

from preflight.base.errors import InputError
from preflight.model.find import find_model
from tests.model.samples import CHATGLM2, LLAMA, write_model, write_snapshot


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "home" / ".cache" / "huggingface" / "hub"


@pytest.mark.parametrize(
    ("variable", "below"),
    [
        ("HF_HUB_CACHE", ""),
        ("HUGGINGFACE_HUB_CACHE", ""),
        ("TRANSFORMERS_CACHE", ""),
        ("HF_HOME", "hub"),
        ("XDG_CACHE_HOME", "huggingface/hub"),
    ],
)
def test_each_variable_moves_the_cache(variable, below, tmp_path, env):
    write_snapshot(tmp_path / "home" / "disk" / below, "acme/Tiny", LLAMA)
    assert find_model("tiny", env).found_in is None
    model = find_model("tiny", {**env, variable: "~/disk"})
    assert (model.name, model.found_in) == ("acme/Tiny", "huggingface-cache")


@pytest.mark.parametrize(
    "folder",
    [
        "hub/acme/Tiny-1___5B",
        "hub/models/acme/Tiny-1.5B",
        "models/acme/Tiny-1___5B",
        "models/acme--Tiny-1.5B/snapshots/master",
    ],
)
def test_modelscope_layouts(folder, tmp_path, env):
    write_model(tmp_path / "home" / ".cache" / "modelscope" / folder, LLAMA)
    model = find_model("acme/tiny-1.5b", env)
    assert (model.name, model.found_in) == ("acme/Tiny-1.5B", "modelscope-cache")


def test_modelscope_variable_and_owner(tmp_path, env):
    write_model(tmp_path / "disk" / "ZhipuAI" / "chatglm2-6b", CHATGLM2)
    assert find_model("THUDM/chatglm2-6b", {**env, "MODELSCOPE_CACHE": str(tmp_path / "disk")}).shape.layers == 2


def test_main_is_read_even_when_another_snapshot_is_newer(cache, env):
    write_snapshot(cache, "acme/tiny", LLAMA, commit="aaa")
    write_snapshot(cache, "acme/tiny", {**LLAMA, "num_hidden_layers": 9}, commit="bbb", main=False)
    assert find_model("acme/tiny", env).shape.layers == 3


def test_a_cached_config_gives_the_shape_and_the_catalogue_the_rest(cache, env):
    entry = find_model("chatglm2-6b", env)
    write_snapshot(cache, "zai-org/chatglm2-6b", CHATGLM2)
    model = find_model("THUDM/chatglm2-6b", env)
    assert (model.found_in, model.shape.layers, model.weight_format) == ("huggingface-cache", 2, "bin")
    assert (model.traits, model.revision_traits) == (entry.traits, entry.revision_traits)


def test_a_copy_under_the_old_ownerless_name(cache, env):
    write_snapshot(cache, "gpt2", LLAMA)
    assert find_model("openai-community/gpt2", env).found_in == "huggingface-cache"


def test_another_owners_namesake_does_not_replace_the_catalogues_model(cache, env):
    write_snapshot(cache, "someone/chatglm2-6b", LLAMA)
    assert find_model("chatglm2-6b", env).found_in == "catalogue"
    assert find_model("someone/chatglm2-6b", env).model_type == "llama"


def test_an_ambiguous_bare_name_lists_the_choices(cache, env):
    write_snapshot(cache, "one/tiny", LLAMA)
    write_snapshot(cache, "two/tiny", LLAMA)
    with pytest.raises(InputError, match="one/tiny or two/tiny"):
        find_model("tiny", env)


def test_a_download_that_never_got_its_config_is_passed_over(cache, env):
    (cache / "models--THUDM--chatglm2-6b" / "snapshots" / "abc").mkdir(parents=True)
    assert find_model("chatglm2-6b", env).found_in == "catalogue"


def test_a_path_into_the_cache_is_named_after_its_repository(cache, env):
    snapshot = write_snapshot(cache, "acme/tiny", LLAMA)
    assert find_model(snapshot, env).name == find_model(str(cache / "models--acme--tiny"), env).name == "acme/tiny"
