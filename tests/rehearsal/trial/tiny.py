"""A small model of eight layers, with its tokenizer and some data."""

import json
import random

WORDS = [f"w{number}" for number in range(50)]
CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_attention_heads": 4,
    "num_hidden_layers": 8,
    "vocab_size": 64,
}


def write_model(folder):
    import tokenizers
    import transformers

    transformers.set_seed(0)
    transformers.LlamaForCausalLM(transformers.LlamaConfig(**CONFIG)).save_pretrained(folder)
    vocabulary = {word: number for number, word in enumerate(["<pad>", "<end>", *WORDS])}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<pad>"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", eos_token="<end>").save_pretrained(
        folder
    )


def rows(count):
    rng = random.Random(0)
    return "".join(
        json.dumps({"text": " ".join(rng.choices(WORDS, k=rng.randint(4, 20)))}) + "\n" for _ in range(count)
    )
