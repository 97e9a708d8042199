"""Made-up tokenizers, with the special tokens and ids of each family. Each of the data's words is one token."""

from __future__ import annotations

import json
from itertools import count
from typing import Any, Mapping, NamedTuple

from tools.measure_trainers.lay_out import WORDS

_QWEN_SPECIALS = """endoftext im_start im_end object_ref_start object_ref_end box_start box_end quad_start quad_end
    vision_start vision_end vision_pad image_pad video_pad"""


class Vocabulary(NamedTuple):
    ids: Mapping[str, int]  # of the special tokens
    settings: Mapping[str, Any]  # tokenizer_config.json
    around: str = ""  # what a text is put in, such as "[CLS] $A [SEP]"


def chat_template(opening: str, closing: str, image: str, start: str = "", assistant: str = "assistant") -> str:
    content = (
        "{% if m['content'] is string %}{{ m['content'] }}{% else %}{% for part in m['content'] %}"
        "{% if part['type'] == 'image' %}" + image + "{% else %}{{ part['text'] }}{% endif %}{% endfor %}{% endif %}"
    )
    role = "{{ m['role'] | replace('assistant', '" + assistant + "') }}"
    turns = "{% for m in messages %}" + f"{opening}{role}\n{content}{closing}\n" + "{% endfor %}"
    return start + turns + "{% if add_generation_prompt %}" + f"{opening}{assistant}\n" + "{% endif %}"


def chatml(
    first_id: int,
    kind: str = "Qwen2Tokenizer",
    image: str = "<|vision_start|><|image_pad|><|vision_end|>",
    more_ids: Mapping[str, int] | None = None,
    **more_settings: Any,
) -> Vocabulary:
    ids = {f"<|{name}|>": number for number, name in enumerate(_QWEN_SPECIALS.split(), first_id)}
    ids = {token: number for token, number in ids.items() if number not in (more_ids or {}).values()}
    settings = {"tokenizer_class": kind, "eos_token": "<|im_end|>", "pad_token": "<|endoftext|>", "unk_token": None}
    template = chat_template("<|im_start|>", "<|im_end|>", image)
    return Vocabulary({**ids, **(more_ids or {})}, {**settings, "chat_template": template, **more_settings})


def tokenizer_files(vocabulary: Vocabulary) -> dict[str, bytes]:
    import tokenizers

    merges = list(dict.fromkeys((f"Ġ{word}"[:end], word[end - 1]) for end in (1, 2, 3) for word in WORDS))
    plain = [*sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    taken = set(vocabulary.ids.values())
    ids = {**dict(zip(plain, (number for number in count() if number not in taken))), **vocabulary.ids}
    ids.update({f"zq{number}": number for number in set(range(max(taken))) - set(ids.values())})
    made = tokenizers.Tokenizer(tokenizers.models.BPE(ids, merges))
    made.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    made.decoder = tokenizers.decoders.ByteLevel()
    made.add_special_tokens(list(vocabulary.ids))
    if vocabulary.around:
        specials = [(token, ids[token]) for token in vocabulary.around.split() if token in ids]
        made.post_processor = tokenizers.processors.TemplateProcessing(vocabulary.around, special_tokens=specials)
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "model_max_length": 131072, **vocabulary.settings}
    return {"tokenizer.json": made.to_str().encode(), "tokenizer_config.json": json.dumps(settings).encode()}
