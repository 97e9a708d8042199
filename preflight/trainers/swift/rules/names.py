"""Names that ms-swift's parser lets through, and that its code then looks up.

Each list has the names of all releases, so a name from another release is passed over.
"""

from __future__ import annotations

from difflib import get_close_matches
from typing import Iterable, Iterator

from preflight.job.formats.reading import plain_word
from preflight.job.invocation import Refusal
from preflight.trainers.start import Start
from preflight.trainers.swift import started
from preflight.trainers.swift.keys import ATTENTION
from preflight.trainers.swift.presets import DEEPSPEED_PRESETS
from preflight.trainers.swift.started import since, words

_TUNERS = "lora full longlora adalora llamapro adapter vera boft fourierft reft bone ia3 lora_llm dummy"
_REWARDS = "accuracy format react_format cosine repetition soft_overlong math toolbench"
_OPTIMIZERS = "default galore lorap muon muonclip multimodal"
_CALLBACKS = "activation_cpu_offload adalora deepspeed_elastic early_stop graceful_exit lisa perf_log"
_METRICS = "acc nlg infonce paired reranker"
_LOSS_SCALES = """
    default last_round all base ignore_empty_think ignore_think_prefix last_round_with_ignore_empty_think react hermes
    qwen agentflan alpha_umi
"""
_PLAIN_LOSSES = """
    cross_entropy cosine_similarity contrastive online_contrastive infonce pointwise_reranker listwise_reranker reranker
    generative_reranker listwise_generative_reranker scoring distill_rps smooth_brier ce_rps
"""
_LOSSES = {
    "dpo": """
        sigmoid hinge ipo exo_pair nca_pair robust bco_pair sppo_hard aot aot_pair aot_unpaired apo_zero apo_down
        discopop sft
    """,
    "grpo": "grpo bnpo dr_grpo dapo cispo sapo real fipo",
    **dict.fromkeys(("cpo", "simpo"), "sigmoid hinge ipo simpo alphapo"),
}


def _unknown(start: Start, key: str, given: Iterable[str], known: str, *, is_open: bool = True) -> Iterator[Refusal]:
    """Yield a refusal for each name that is not known. A plugin may add to a list that `is_open`."""
    if is_open and started.has_plugins(start):
        return
    release = start.machine.release_of(started.PACKAGE)
    is_newer = release is None or release[:2] > started.NEWEST_READ
    for name in (name for name in given if name not in known.split()):
        nearest = get_close_matches(name[:60].lower(), known.split(), n=1)
        fix = f"Did you mean {nearest[0]}?" if nearest else f"Choose from {', '.join(known.split())}."
        message = f"ms-swift doesn't know {plain_word(name)!r} ({start.place(key)})."
        yield Refusal("value", message, fix, fails_if="this ms-swift hasn't added that name" if is_newer else "")


def tuner_is_known(start: Start) -> Iterator[Refusal]:
    key = started.tuner_key(start)
    for refusal in _unknown(start, key, words(start, key), _TUNERS):
        quantized = start.setting({key: "lora", "quant_method": "bnb", "quant_bits": 4})
        yield refusal._replace(fix=f"Set {quantized}") if start.word(key) == "qlora" else refusal


def attention_is_known(start: Start) -> Iterator[Refusal]:
    if since(start, 3, 7) and "/" not in start.word("attn_impl"):  # which names a kernel on the hub
        known = f"{' '.join(ATTENTION)} flash_attention_4"
        yield from _unknown(start, "attn_impl", words(start, "attn_impl"), known)


def preset_is_known(start: Start) -> Iterator[Refusal]:
    for key in ("deepspeed", "teacher_deepspeed"):
        named = start.get(key)
        if isinstance(named, str) and start.is_on(key) and not set(named) & set("./{") and not start.job.deepspeed:
            yield from _unknown(start, key, [named], " ".join(DEEPSPEED_PRESETS), is_open=False)


def rewards_are_known(start: Start) -> Iterator[Refusal]:
    if started.rlhf_type(start) == "grpo":
        for refusal in _unknown(start, "reward_funcs", words(start, "reward_funcs"), _REWARDS):
            yield refusal._replace(fix=f"{refusal.fix} Name the file with your own reward in external_plugins.")


def loss_is_known(start: Start) -> Iterator[Refusal]:
    kind = started.rlhf_type(start)
    if kind in _LOSSES:
        yield from _unknown(start, "loss_type", words(start, "loss_type"), _LOSSES[kind], is_open=False)
    elif not kind and start.invocation.program and since(start, 3, 8):
        yield from _unknown(start, "loss_type", words(start, "loss_type"), _PLAIN_LOSSES)


def plugins_are_known(start: Start) -> Iterator[Refusal]:
    yield from _unknown(start, "optimizer", words(start, "optimizer"), _OPTIMIZERS)
    yield from _unknown(start, "loss_scale", "+".join(words(start, "loss_scale") or ["all"]).split("+"), _LOSS_SCALES)
    if since(start, 4):
        yield from _unknown(start, "callbacks", words(start, "callbacks"), _CALLBACKS)
        yield from _unknown(start, "eval_metric", words(start, "eval_metric"), _METRICS)


def rope_scaling_is_known(start: Start) -> Iterator[Refusal]:
    named = start.get("rope_scaling")
    if since(start, 3, 7) and isinstance(named, str) and not set(named) & set("./{"):
        yield from _unknown(start, "rope_scaling", [named], "linear dynamic yarn", is_open=False)


RULES = started.unless_megatron(
    *(tuner_is_known, attention_is_known, preset_is_known, rewards_are_known, loss_is_known, plugins_are_known),
    rope_scaling_is_known,
)
