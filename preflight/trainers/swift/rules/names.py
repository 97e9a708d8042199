"""Values that ms-swift's parser lets through, that none of its registries lists, and that its code then refuses."""

from __future__ import annotations

import re
from difflib import get_close_matches
from typing import Iterable, Iterator

from preflight.job.formats.reading import plain_word
from preflight.job.invocation import Refusal
from preflight.trainers.constraints import one_of, refuses
from preflight.trainers.parsing.yaml_rules import keys_are_given_once, noes_have_quotes
from preflight.trainers.start import Start
from preflight.trainers.swift import started
from preflight.trainers.swift.keys import ATTENTION
from preflight.trainers.swift.presets import DEEPSPEED_PRESETS
from preflight.trainers.swift.started import since, words
from preflight.trainers.training_rules import scheduler_has_its_options

# Those of all releases together.
_LOSSES = {
    "dpo": "sigmoid hinge ipo exo_pair nca_pair robust bco_pair sppo_hard aot apo_zero apo_down discopop sft",
    "kto": "kto apo_zero_unpaired",
    "grpo": "grpo bnpo dr_grpo dapo cispo sapo real fipo",
    **dict.fromkeys(("cpo", "simpo"), "sigmoid hinge ipo simpo alphapo"),
}
_LOSSES_OF_OTHER_TASKS = {
    **dict.fromkeys(("cosine_similarity", "contrastive", "online_contrastive", "infonce"), "embedding"),
    **dict.fromkeys(("pointwise_reranker", "listwise_reranker"), "reranker"),
}
_FIRST_WEIGHTS = "true false gaussian pissa olora loftq lora-ga lora_ga eva corda orthogonal mica"
_METRICS = "loss token_acc seq_acc runtime samples_per_second steps_per_second"
# How the templates' names start, for owners that publish one family.
_TEMPLATES_BY_OWNER = {"qwen": ("qwen", "qwq", "qvq"), "meta-llama": ("llama",)}
_ANY_FAMILY = ("default", "chatml", "dummy")
_JSON_KEYS = ("columns", "model_kwargs", "gradient_checkpointing_kwargs", "lr_scheduler_kwargs")


def _unknown(start: Start, key: str, given: Iterable[str], known: str) -> Iterator[Refusal]:
    release = start.machine.release_of(started.PACKAGE)
    is_newer = release is None or release[:2] > started.NEWEST_READ
    for name in (name for name in given if name not in known.split()):
        nearest = get_close_matches(name[:60].lower(), known.split(), n=1)
        fix = f"Did you mean {nearest[0]}?" if nearest else f"Choose from {', '.join(known.split())}."
        message = f"ms-swift doesn't know {plain_word(name)!r} ({start.place(key)})."
        yield Refusal("value", message, fix, fails_if="this ms-swift hasn't added that name" if is_newer else "")


def _names(start: Start, key: str) -> list[str]:
    """Return the key's value, unless it is off, or is JSON, a file or an id on a hub."""
    value = start.get(key)
    return [value] if isinstance(value, str) and start.is_on(key) and set(value).isdisjoint("./{") else []


def attention_is_known(start: Start) -> Iterator[Refusal]:
    if since(start, 3, 7):  # before that, its parser has the choices
        known = f"{' '.join(ATTENTION)} flash_attention_4"
        yield from _unknown(start, "attn_impl", _names(start, "attn_impl"), known)


def rope_scaling_is_known(start: Start) -> Iterator[Refusal]:
    if since(start, 3, 7):
        yield from _unknown(start, "rope_scaling", _names(start, "rope_scaling"), "linear dynamic yarn")


def preset_is_known(start: Start) -> Iterator[Refusal]:
    for key in ("teacher_deepspeed",) if start.job.deepspeed else ("teacher_deepspeed", "deepspeed"):
        yield from _unknown(start, key, _names(start, key), " ".join(DEEPSPEED_PRESETS))


def loss_suits_the_task(start: Start) -> Iterator[Refusal]:
    task, loss = started.task(start), start.word("loss_type")
    if task in _LOSSES:
        unpaired = " aot_unpaired" if since(start, 4, 0, 3) else " aot_pair"
        yield from _unknown(start, "loss_type", words(start, "loss_type"), _LOSSES[task] + unpaired * (task == "dpo"))
    elif task == "causal_lm" and loss in _LOSSES_OF_OTHER_TASKS:
        fix = f"Set {start.setting({'task_type': _LOSSES_OF_OTHER_TASKS[loss]})}, or delete loss_type."
        yield Refusal("conflict", f"{start.place('loss_type')} is {loss}, which can't train a language model.", fix)


def first_weights_are_known(start: Start) -> Iterator[Refusal]:
    if started.tuner(start) == "lora" and not start.word("init_weights").startswith("pissa"):
        yield from _unknown(start, "init_weights", [start.word("init_weights", "true")], _FIRST_WEIGHTS)


def targets_are_names(start: Start) -> Iterator[Refusal]:
    targets = words(start, "target_modules")
    is_used = targets and started.tuner(start) == "lora" and not start.has("target_regex")
    if is_used and not any(re.fullmatch(r"[\w.-]+", target) for target in targets):
        names = re.findall(r"[\w.-]+", " ".join(targets))
        change = {"target_regex": targets[0]} if re.search(r"[*|^$]", targets[0]) else {"target_modules": names}
        message = f"ms-swift takes each word of {start.place('target_modules')} as one name, so no layer matches."
        yield Refusal("value", message, f"Set {start.setting(change)}")


def best_metric_is_computed(start: Start) -> Iterator[Refusal]:
    metric = start.word("metric_for_best_model", "loss").rpartition("eval_")[2]
    sources = ("eval_metric", "metric", "predict_with_generate", "eval_use_evalscope", "external_plugins")
    has_more = started.first_on(start, *sources)
    is_compared = started.eval_strategy(start) != "no" and start.word("save_strategy") != "no"
    if is_compared and not has_more and not metric.startswith("loss") and started.task(start) == "causal_lm":
        yield from _unknown(start, "metric_for_best_model", [metric], _METRICS)


def sections_are_json(start: Start) -> Iterator[Refusal]:
    for key in (key for key in _JSON_KEYS if _names(start, key)):
        yield Refusal(
            "value", f"{start.place(key)} must be JSON, or a JSON file.", """Write it as '{"name": "value"}'."""
        )


def template_suits_the_model(start: Start) -> Iterator[Refusal]:
    """Yield a doubt only: some templates work with any model, and others need their own tokenizer or processor."""
    model, template = start.model, start.word("template")
    families = _TEMPLATES_BY_OWNER.get(model.name.lower().rpartition("/")[0]) if model else None
    if not (model and model.shape and families and template) or started.has_plugins(start):
        return
    is_foreign = not template.startswith((*families, *_ANY_FAMILY))
    if is_foreign or (not model.shape.vision_layers and "vl" not in model.name.lower() and template.endswith("_vl")):
        message = f"{start.place('template')} is {plain_word(template)}, which is made for other models than this one."
        fix = "Delete it, and ms-swift takes the model's own."
        yield Refusal("conflict", message, fix, fails_if="it needs its own models' tokens or processor", key="template")


def _reads_its_yaml(start: Start) -> Iterator[Refusal]:
    evaluation = ["eval_strategy"] * started.has_validation_set(start)  # without one, it replaces the value
    yield from noes_have_quotes(start, ("save_strategy", "logging_strategy", *evaluation))
    if started.between(start, (3, 10), (4, 0, 1)):
        yield from keys_are_given_once(start)


def _scheduler_has_its_options(start: Start) -> Iterator[Refusal]:
    if start.invocation.program and not started.has_plugins(start):
        yield from scheduler_has_its_options(start)


RULES = started.unless_megatron(
    *(attention_is_known, rope_scaling_is_known, preset_is_known, loss_suits_the_task, first_weights_are_known),
    *(targets_are_names, best_metric_is_computed, sections_are_json, template_suits_the_model),
    *(_reads_its_yaml, _scheduler_has_its_options),
    refuses(one_of("init_strategy", "orthogonal"), kind="value", before=(4, 7)),  # its table of these has a typo
)
