"""The right name for a wrong one."""

from __future__ import annotations

import re
from typing import Collection

from preflight.trainers import all_trainers

_SHORTEST_SLIP = 6  # shorter names often differ by one letter and are both real
_LONGEST = 80
# Names for one thing, in the trainers and in their earlier releases. The trainers' tables of keys give the others.
# Where a trainer has two of a line, the first is the one meant.
_SYNONYMS = """
    model model_name_or_path base_model model_id_or_path model_name pretrained_model_name_or_path
    adapters adapter_name_or_path lora_model_dir
    tuner_type train_type sft_type finetuning_type adapter
    template template_type chat_template
    dataset dataset_name datasets custom_train_dataset_path train_file data_path dataset_path
    val_dataset eval_dataset test_datasets custom_val_dataset_path validation_file
    split_dataset_ratio val_size val_set_size dataset_test_ratio validation_split
    cutoff_len sequence_len max_length max_seq_length model_max_length max_seq_len seq_length
    per_device_train_batch_size micro_batch_size batch_size train_batch_size
    per_device_eval_batch_size eval_batch_size
    num_train_epochs num_epochs epochs
    learning_rate lr
    lr_scheduler_type lr_scheduler
    optim optimizer
    eval_strategy evaluation_strategy
    packing sample_packing
    dataset_num_proc preprocessing_num_workers dataset_processes preprocess_num_proc
    target_modules lora_target_modules lora_target
    modules_to_save lora_modules_to_save additional_target
    lora_dropout lora_dropout_p
    use_dora peft_use_dora
    use_rslora peft_use_rslora
    quant_bits quantization_bit
    quant_method quantization_method
    dtype torch_dtype
    attn_impl attn_implementation flash_attn use_flash_attn flash_attention
    use_liger_kernel enable_liger_kernel use_liger
    beta pref_beta rl_beta dpo_beta
    pref_loss dpo_loss
    pref_ftx dpo_ftx
    system default_system default_system_message
    add_special_tokens new_special_tokens
    image_max_pixels image_resolution max_pixels
    video_max_pixels video_resolution
    rlhf_type rl
"""
_VALUE_SYNONYMS = (
    ("flash_attention_2", "fa2", "flash_attn"),
    ("flash_attention_3", "fa3"),
    ("eager", "disabled"),
    ("bfloat16", "bf16", "torch.bfloat16"),
    ("float16", "fp16", "torch.float16", "half"),
    ("float32", "fp32", "torch.float32"),
    ("bnb", "bitsandbytes"),
    ("pt", "pretrain"),
    ("rm", "reward"),
)


def slip_of(name: str, known: Collection[str]) -> str | None:
    """Return the known name that this one is a slip of the hand for.

    It differs in capitals, in punctuation or by one letter. Names with other digits are never slips: that is how a
    new model is named.
    """
    plain = _plain(name[:_LONGEST])
    candidates = sorted(one for one in known if one != name and abs(len(_plain(one)) - len(plain)) < 2)
    same = (one for one in candidates if _plain(one) == plain)
    near = (one for one in candidates if len(plain) >= _SHORTEST_SLIP and _differs_by_a_letter(plain, _plain(one)))
    return next(same, None) or next(near, None)


def is_mistyped_key(key: str, known: Collection[str]) -> bool:
    """Return whether no later release will have this key. One may well put a key in the singular or the plural."""
    right = slip_of(key, known)
    return right is not None and right.replace("s", "") != key.replace("s", "")


def is_mistyped_name(name: str, known: Collection[str]) -> bool:
    """Return whether no later release will register this name. New ones do differ by a letter, as gemma3n does."""
    right = slip_of(name, known) or ""
    is_same = _plain(right) == _plain(name)
    return bool(re.search("[A-Z. ]", name)) if is_same else sorted(right) == sorted(name)


def similar_to(name: str, known: Collection[str], cutoff: float = 0.75) -> str | None:
    from difflib import get_close_matches

    return slip_of(name, known) or next(iter(get_close_matches(name[:_LONGEST].lower(), known, 1, cutoff)), None)


def synonym_of(key: str, known: Collection[str]) -> str | None:
    """Return the known key for the setting that this key stands for elsewhere."""
    groups = [line.split() for line in _SYNONYMS.splitlines()]
    rows = [row for _, trainer in all_trainers() for row in trainer.keys if row.is_plain]
    groups += [[row.name for row in rows if row.setting == own.setting] for own in rows if own.name == key]
    return next((name for group in groups if key in group for name in group if name in known and name != key), None)


def value_for(value: str, known: Collection[str]) -> str | None:
    """Return the known value that this one is another word for, or else one that is spelled like it."""
    synonyms = (name for group in _VALUE_SYNONYMS if value.lower() in group for name in group if name in known)
    # A family's name stands for its members: qwen2.5-7b has the template qwen2_5, or else qwen.
    starts = sorted((name for name in known if len(name) > 3 and _plain(value).startswith(_plain(name))), key=len)
    return next(synonyms, None) or slip_of(value, known) or (starts[-1] if starts else similar_to(value, known, 0.6))


def _plain(name: str) -> str:
    return re.sub(r"[-_. ]", "", name.lower())


def _differs_by_a_letter(first: str, second: str) -> bool:
    while first and first[:1] == second[:1]:
        first, second = first[1:], second[1:]
    while first and first[-1:] == second[-1:]:
        first, second = first[:-1], second[:-1]
    is_swap = len(first) == 2 and first == second[::-1]
    return (first + second).isalpha() and (is_swap or max(len(first), len(second)) == 1)
