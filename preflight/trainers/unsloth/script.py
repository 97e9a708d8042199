"""What Unsloth's functions give a script that calls them."""

from __future__ import annotations

from functools import partial
from typing import Callable, Sequence

from preflight.job.script.libraries import new_model
from preflight.job.script.state import State
from preflight.job.script.values import Call, Const, Instance, Items, Ref, Symbol, Value, truth
from preflight.trainers.unsloth.facts import PACKAGE
from preflight.trainers.unsloth.paths import ADAPTED_BY, COLLATOR, EMBEDDING_CLASS, LANGUAGE_CLASS
from preflight.trainers.unsloth.settings import read_calls

__all__ = ["DEFAULTS", "FUNCTIONS", "read_calls"]

DEFAULTS: dict[str, dict[str, object]] = {}
_FAMILIES = ("Llama", "Mistral", "Qwen2", "Qwen3", "Qwen3Moe", "Granite", "FalconH1")
_CLASSES = (
    *(LANGUAGE_CLASS, "FastModel", "FastVisionModel", "FastTextModel", EMBEDDING_CLASS),
    *(f"Fast{family}Model" for family in _FAMILIES),
)
_YES = Const(True)


def _by_keyword(call: Call, names: Sequence[str]) -> dict[str, Value]:
    return {**dict(zip(names, call.positional)), **call.keywords}


def _from_pretrained(loader: str, state: State, call: Call) -> Value:
    keywords = _by_keyword(call, ("model_name", "max_seq_length", "dtype", "load_in_4bit"))
    model = new_model(
        state, Symbol(f"{PACKAGE}.{loader}"), call._replace(keywords=keywords), keywords.get("model_name")
    )
    return model if loader == EMBEDDING_CLASS else Items((model, None))


def _get_peft_model(loader: str, state: State, call: Call) -> Value:
    keywords = _by_keyword(call, ("model", "r", "target_modules", "lora_alpha", "lora_dropout", "bias"))
    model = keywords.pop("model", None)
    if isinstance(model, Ref) and state[model].kind == "model":
        is_full = truth(state[model].fields.get("full_finetuning", Const(False)))
        if not is_full:  # else the call does nothing
            adapter = state.new(Instance("adapter", keywords, call.is_open, "peft.LoraConfig"))
            state.update(model, {"adapter": None if is_full is None else adapter})
            state.note(**{ADAPTED_BY: Const(loader)})
            state.cell_of_key[ADAPTED_BY] = state.cell
    return model


def _noting(first: str, fields: dict[str, Value], state: State, call: Call) -> Value:
    """Return the first argument, with these fields added."""
    value = call.get(first, 0)
    if isinstance(value, Ref):
        state.update(value, fields)
    return value


def _get_chat_template(state: State, call: Call) -> Value:
    state.note(chat_template=call.get("chat_template", 1, "chatml"))
    state.cell_of_key["chat_template"] = state.cell
    return call.get("tokenizer", 0)


def _vision_collator(state: State, call: Call) -> Value:
    keywords = _by_keyword(call, ("model", "processor", "max_seq_length", "formatting_func", "resize"))
    collator = state.new(Instance("object", keywords, call.is_open))
    state.note(processor=_YES, **{COLLATOR: collator})
    return None


def _train(state: State, call: Call) -> Value:
    state.has_trained = True
    return None


FUNCTIONS: dict[str, Callable[[State, Call], Value]] = {
    **{f"{name}.from_pretrained": partial(_from_pretrained, name) for name in _CLASSES},
    **{f"{name}.get_peft_model": partial(_get_peft_model, name) for name in _CLASSES},
    **dict.fromkeys(("PatchDPOTrainer", "PatchKTOTrainer", "PatchFastRL"), lambda state, call: None),
    "for_inference": partial(_noting, "model", {"generates": _YES}),
    "for_training": partial(_noting, "model", {}),
    "train_on_responses_only": partial(_noting, "trainer", {}),
    "get_chat_template": _get_chat_template,
    "UnslothVisionDataCollator": _vision_collator,
    "unsloth_train": _train,
}
