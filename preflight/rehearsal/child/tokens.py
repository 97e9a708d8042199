"""The real tokenizer, and the batches that the model is given."""

from __future__ import annotations

import fnmatch
import os
from typing import Any, Sequence

import torch
import transformers

from .events import CannotRehearseError
from .plan import Plan

_VOCABULARIES = ("tokenizer.json", "*.model", "*.tiktoken", "vocab.*", "tekken.json")
_TEXTS = ["A short line.", "A longer line, so that the short one needs padding."]
_WORDS = ["<pad>", "</s>", "<s>", *"abcdefghijkl"]
_IGNORED_LABEL = -100


def load_tokenizer(plan: Plan, folder: str) -> Any:
    if not any(fnmatch.filter(os.listdir(folder), pattern) for pattern in _VOCABULARIES):
        raise CannotRehearseError("the tokenizer's files are not available")
    try:
        return transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=plan.trust_remote_code)
    except ValueError as error:
        if plan.trust_remote_code or "trust_remote_code" not in str(error):
            raise
        raise CannotRehearseError("the tokenizer's own code runs only with --trust-remote-code") from None


def pad_a_batch(plan: Plan, tokenizer: Any) -> None:
    if tokenizer.pad_token is None and plan.may_set_pad_token:
        if tokenizer.eos_token is None:
            tokenizer(_TEXTS)
            raise CannotRehearseError("it encodes, but has no pad or end token: padding is up to the script")
        tokenizer.pad_token = tokenizer.eos_token
    tokenizer(_TEXTS, padding=tokenizer.pad_token is not None or plan.batch_size > 1)


def batch_of(rows: Sequence[object], *, plan: Plan, config: Any, tokenizer: Any) -> dict[str, Any]:
    """Return a batch of random token ids.

    In a padded job the last of several rows is a quarter shorter, so that attention gets a mask.
    """
    length = plan.seq_len
    text_config = getattr(config, "text_config", None) or config
    vocabulary = text_config.vocab_size if hasattr(text_config, "vocab_size") else text_config.padded_vocab_size
    lengths = [length] * len(rows)
    if len(rows) > 1 and not plan.unpadded:
        lengths[-1] -= length // 4
    if tokenizer is None or tokenizer.pad_token is None:
        mask = torch.tensor([[1] * own + [0] * (length - own) for own in lengths])
        batch = {"input_ids": torch.randint(3, vocabulary, mask.shape), "attention_mask": mask}
    else:
        # Some models look for their tokenizer's special tokens, and for the masks that its padding makes.
        start = tokenizer(_TEXTS[0])["input_ids"]
        ids = [(start + torch.randint(3, min(vocabulary, 1000), (own,)).tolist())[:own] for own in lengths]
        batch = dict(tokenizer.pad([{"input_ids": row} for row in ids], return_tensors="pt"))
        batch["input_ids"] %= vocabulary
    batch["labels"] = batch["input_ids"].clone()
    if "attention_mask" in batch and batch["attention_mask"].ndim == 2:
        batch["labels"][batch["attention_mask"] == 0] = _IGNORED_LABEL
    if config.model_type == "gemma3":  # its processor adds these, and training needs them
        batch["token_type_ids"] = torch.zeros_like(batch["input_ids"])
    return batch


def text_of(tokens: int) -> str:
    """Return a text of this many tokens for `word_tokenizer`, which makes one token of each word."""
    letters = _WORDS[3:]
    return "".join(f" {letters[index % len(letters)]}" for index in range(tokens))


def word_tokenizer() -> Any:
    """Return a tokenizer that makes one token of each word.

    TRL tokenizes text itself. With this one the rows come out at an exact length, and fit any vocabulary.
    """
    import tokenizers

    vocabulary = {word: index for index, word in enumerate(_WORDS)}
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="<pad>"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        pad_token="<pad>",
        eos_token="</s>",
        bos_token="<s>",
        model_input_names=["input_ids", "attention_mask"],
    )
