"""tiny_model.py TOKENIZER.json FOLDER: writes a two-layer Qwen2 with random weights. It needs TRL, for the template."""

import json
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

START, END, PAD = "<|im_start|>", "<|im_end|>", "<|endoftext|>"
VOCABULARY = 4096  # hashing and scoring a whole vocabulary would take most of a run


def cut_short(tokenizer: Any) -> Any:
    """A byte-level BPE tokenizer with only its first, most common tokens."""
    model = tokenizer["model"]
    vocab = {token: index for token, index in model["vocab"].items() if index < VOCABULARY}
    pairs = (pair.split(" ") if isinstance(pair, str) else pair for pair in model["merges"])
    merges = [f"{left} {right}" for left, right in pairs if {left, right, left + right} <= vocab.keys()]
    return {**tokenizer, "model": {**model, "vocab": vocab, "merges": merges}}


def write_model(tokenizer_file: str, folder: Path) -> None:
    transformers = import_module("transformers")
    tokenizer = cut_short(json.loads(Path(tokenizer_file).read_bytes()))
    vocab, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    ids = {"bos_token_id": vocab[PAD], "eos_token_id": vocab[END]}
    config = {
        "architectures": ["Qwen2ForCausalLM"],
        "model_type": "qwen2",
        "num_hidden_layers": 2,
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 32768,
        "vocab_size": len(vocab) + 64,  # Qwen's has spare rows too
        "tie_word_embeddings": True,
        "torch_dtype": "bfloat16",
        **ids,
    }
    transformers.set_seed(0)
    transformers.Qwen2ForCausalLM(transformers.Qwen2Config(**config)).bfloat16().save_pretrained(folder)
    (folder / "merges.txt").write_text("\n".join(["#version: 0.2", *merges]) + "\n", encoding="utf-8")
    template = Path(import_module("trl").__path__[0], "chat_templates/qwen2_5.jinja").read_text(encoding="utf-8")
    # These are written by hand, since older releases can't read all that a newer one saves.
    files = {
        "config.json": config,
        "generation_config.json": {**ids, "pad_token_id": ids["bos_token_id"], "do_sample": True},
        "vocab.json": vocab,
        "tokenizer.json": tokenizer,
        "tokenizer_config.json": {
            "tokenizer_class": "Qwen2Tokenizer",
            "additional_special_tokens": [START, END],
            "bos_token": None,
            "unk_token": None,
            "eos_token": END,
            "pad_token": PAD,
            "model_max_length": 131072,
            "chat_template": template,
        },
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content), encoding="utf-8")


if __name__ == "__main__":
    write_model(sys.argv[1], Path(sys.argv[2]))
