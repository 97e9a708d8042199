import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from preflight.model.files.safetensors import DamagedFileError
from preflight.model.find import find_model
from preflight.model.tokenizer.token_tables import read_table
from tests.model.samples import LLAMA, write_model
from tests.model.saved import edit_json, load_tokenizer, save_tokenizer
from tests.model.test_weights import seeded

TOKENS = st.sampled_from(["<unk>", "w1", "[PAD]", "<|end|>", "<工具>"])
KEYS = st.sampled_from(["model", "vocab", "added_tokens", "content", "id", "padding", "pad_token"])
JSON = st.recursive(
    st.none() | st.integers() | TOKENS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
)


@seeded
@given(st.integers(5, 30), st.lists(TOKENS, unique=True), st.dictionaries(st.sampled_from(["pad", "eos"]), TOKENS))
def test_the_ids_are_those_that_transformers_gives(tmp_path_factory, env, words, added, named):
    folder = tmp_path_factory.mktemp("model")
    write_model(folder, LLAMA)
    save_tokenizer(folder, words, added)
    edit_json(folder / "tokenizer_config.json", **{f"{role}_token": token for role, token in named.items()})
    ours, theirs = find_model(str(folder), env).tokenizer, load_tokenizer(folder)
    assert (ours.size, ours.pad_id, ours.end_id) == (len(theirs), theirs.pad_token_id, theirs.eos_token_id)
    assert ours.has_pad_token == (theirs.pad_token is not None)


def test_a_saved_chat_template_is_seen(tmp_path, env):
    folder = write_model(tmp_path / "model", LLAMA)
    tokenizer = save_tokenizer(tmp_path / "model")
    assert find_model(folder, env).tokenizer.has_chat_template is False
    tokenizer.chat_template = "{{ messages }}"
    tokenizer.save_pretrained(folder)
    assert find_model(folder, env).tokenizer.has_chat_template is True


@pytest.mark.parametrize("settings", [{"tokenizer_class": "Qwen2Tokenizer"}, {"auto_map": {"AutoTokenizer": ["a.B"]}}])
def test_a_class_may_bring_its_own_pad_token(settings, tmp_path, env):
    folder = write_model(tmp_path / "model", LLAMA, {"tokenizer_config.json": json.dumps(settings)})
    assert find_model(folder, env).tokenizer.has_pad_token is None


def test_a_real_sentencepiece_model(tmp_path):
    sentencepiece = pytest.importorskip("sentencepiece")
    lines = iter(["the quick brown fox jumps over the lazy dog 你好"] * 20)
    prefix = str(tmp_path / "tokenizer")
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=lines, model_prefix=prefix, vocab_size=32, minloglevel=2)
    theirs = sentencepiece.SentencePieceProcessor(f"{prefix}.model")
    assert read_table(f"{prefix}.model").ids == {theirs.id_to_piece(number): number for number in range(32)}


@seeded
@given(st.lists(st.text(min_size=1, max_size=20), min_size=1, unique=True))
def test_pieces_are_read_in_order_until_the_file_is_cut(tmp_path, pieces):
    def sized(content):
        return b"\n" + bytes([len(content)]) + content

    path = tmp_path / "tokenizer.model"
    content = b"".join(sized(sized(piece.encode()) + b"\x15" + bytes(4)) for piece in pieces)
    path.write_bytes(content)
    assert list(read_table(str(path)).ids) == pieces
    path.write_bytes(content[:-1])
    with pytest.raises(DamagedFileError):
        read_table(str(path))


@seeded
@given(st.sampled_from(["tokenizer.json", "vocab.json", "tokenizer.model"]), st.binary() | JSON)
def test_any_file_gives_a_size_or_a_fault(tmp_path_factory, env, file_name, content):
    folder = tmp_path_factory.mktemp("model")
    (folder / file_name).write_bytes(b"\n" + (content if isinstance(content, bytes) else json.dumps(content).encode()))
    tokenizer = find_model(write_model(folder, LLAMA), env).tokenizer
    assert (tokenizer.size is None) == bool(tokenizer.faults)
