"""What the calls to transformers, peft, datasets and the trainers' packages do to the job."""

from __future__ import annotations

from importlib import import_module
from types import ModuleType

from preflight.job.script import loaded_data
from preflight.job.script.constants import is_dtype
from preflight.job.script.state import State, note_requires_grad
from preflight.job.script.values import Call, Const, Instance, Ref, Symbol, Value, text_of
from preflight.model.sources import catalogue
from preflight.trainers import trainer_named, trainer_of_package

# Passing a model to one of these changes nothing but what is described here. modelscope wraps transformers' classes.
_LIBRARIES = ("transformers", "modelscope", "peft", "datasets")
_READ_ONLY_CALLS = ("print", "isinstance", "hasattr", "type", "repr", "logging", "wandb", "torch.optim", "torch.save")
# These move or wrap a model, or read it, and leave the job as it is.
_KNOWN_CALLS = (
    *("prepare", "prepare_model", "unwrap_model", "get_state_dict", "DistributedDataParallel", "DataParallel"),
    *("setup_chat_format", "clone_chat_template", "watch", "save", "summary", "__get__", "append", "format"),
)
_LOGGING = ("info", "debug", "warning", "print")
_PASS_THROUGH = ("torch.compile",)
# The exceptions among the understood packages.
_CHANGE_THE_MODEL = (
    "setup_chat_format",
    "clone_chat_template",
    "inject_adapter_in_model",
    "cast_mixed_precision_params",
)
_KINDS = {
    "TrainingArguments": "arguments",
    "Seq2SeqTrainingArguments": "arguments",
    "BitsAndBytesConfig": "quantization",
}
_CASTS = {"half": "torch.float16", "float": "torch.float32", "bfloat16": "torch.bfloat16"}
_READERS = ("load_from_disk", "from_json", "from_csv", "from_parquet", "read_json", "read_csv", "read_parquet")
_MODEL_PARTS = ("Model", "For", "LMHead")
_YES = Const(True)
# The fields that this module adds to a model, beside the keywords that it was loaded with.
MODEL_NOTES = (
    *("name", "upcast", "upcast_checkpointing", "adapter", "cast", "cast_by", "own_quantization", "checkpointing"),
    *("resized", "generates", "handed_over"),
)
UNKNOWN_CALLEE = "passed to "  # starts a field of a model, which ends in the name of the function that got it


def is_understood(package: str) -> bool:
    return package in _LIBRARIES or trainer_of_package(package) is not None


def kind_of(dotted: str) -> str:
    """Return the role of a library's class in the job, or ""."""
    package, name = Symbol(dotted).package, Symbol(dotted).name
    if name.endswith("Trainer"):
        return "trainer"
    if name.endswith("Config") and package == "peft":
        return "adapter"
    owner = trainer_of_package(package)
    is_a_trainers = (
        owner and name.endswith("Config") and f"{name[: -len('Config')]}Trainer" in trainer_named(owner).classes
    )
    return "arguments" if is_a_trainers else _KINDS.get(name, "")


def helpers_of(package: str) -> ModuleType | None:
    """Return the module that describes a trainer's dataclasses and functions."""
    owner = trainer_of_package(package)
    module = owner and trainer_named(owner).script_helpers
    return import_module(module) if module else None


def function(state: State, callee: Symbol, call: Call) -> Value:
    name, model = callee.name, call.get("model", 0)
    if callee.package == "unsloth":
        state.note(unmodelled=Const("Unsloth"))
    helpers = helpers_of(callee.package)
    if helpers and name in helpers.FUNCTIONS:
        result: Value = helpers.FUNCTIONS[name](state, call)
        return result
    if name == "from_pretrained" and (is_understood(callee.package) or callee.package == "unsloth"):
        return _from_pretrained(state, Symbol(callee.dotted.rpartition(".")[0]), call)
    if callee.package in ("datasets", "pandas") and "data" not in state[state.facts].fields:
        _note_data(state, name, call)
    if callee.dotted == "datasets.load_dataset":
        return loaded_data.load_dataset(state, call)
    if name == "snapshot_download":
        return None if call.get("local_dir") != Const(None) else call.get("repo_id", 0)
    if callee.dotted in _PASS_THROUGH:
        return model
    if _loads_another_model(callee, call):
        state.note(other_model=_YES)
    if not is_understood(callee.package) or name in _CHANGE_THE_MODEL:
        if is_trainers_call(state, call):
            return trainer(state, callee, call)
        if not callee.dotted.startswith(_READ_ONLY_CALLS) and name not in _LOGGING:
            hand_over(state, call, name)
        return None
    if kind_of(name) == "trainer":
        return trainer(state, callee, call)
    if kind_of(callee.dotted):
        return _config(state, callee, call)
    if isinstance(model, Ref) and state[model].kind == "model":
        return _by_peft(state, model, name, call)
    return None


def _loads_another_model(callee: Symbol, call: Call) -> bool:
    """Return whether a pipeline, or a class of another library such as vLLM, is given a model by name."""
    is_class = callee.name[:1].isupper() and not is_understood(callee.package) and callee.package != "pathlib"
    names = filter(None, map(text_of, (*call.positional, *call.keywords.values())))
    return (is_class or callee.name == "pipeline") and any("/" in name and catalogue.look_up(name) for name in names)


def _config(state: State, callee: Symbol, call: Call) -> Ref:
    kind = kind_of(callee.dotted)
    first = {"output_dir": call.positional[0]} if kind == "arguments" and call.positional else {}
    is_open = call.is_open or len(call.positional) > len(first)
    config = state.new(Instance(kind, {**first, **call.keywords}, is_open, callee.dotted))
    if kind == "arguments":
        state.note(arguments=config)
    return config


def _by_peft(state: State, model: Ref, name: str, call: Call) -> Value:
    if name in ("prepare_model_for_kbit_training", "prepare_model_for_int8_training"):
        checkpointing = call.get("use_gradient_checkpointing", 1, default=True)
        state.update(model, {"upcast": _YES, "upcast_checkpointing": checkpointing})
    elif name == "get_peft_model":
        state.update(model, {"adapter": call.get("peft_config", 1)})
    else:
        return None
    return model


def _from_pretrained(state: State, loader: Symbol, call: Call) -> Value:
    if "Tokenizer" in loader.name or "Processor" in loader.name:
        tokenizer = state.new(Instance("tokenizer", call.keywords, call.is_open))
        state.note(tokenizer=tokenizer, **({"processor": _YES} if "Processor" in loader.name else {}))
        return tokenizer
    if loader.name.endswith("Config"):
        return state.new(Instance("config", call.keywords, call.is_open)) if loader.package != "peft" else None
    base = call.get("model", 0)
    if loader.package == "peft" and isinstance(base, Ref):
        state.update(base, {"adapter": None})
        return base
    if loader.package not in ("transformers", "modelscope") or not any(part in loader.name for part in _MODEL_PARTS):
        hand_over(state, call, loader.name)
        return None
    fields = {**call.keywords, "name": call.get("pretrained_model_name_or_path", 0)}
    if not loader.name.startswith("Auto"):  # a class named outright is the built-in one
        fields["trust_remote_code"] = Const(False)
    model = state.new(Instance("model", fields, call.is_open, loader.dotted))
    state.note(**{"other_model" if "model" in state[state.facts].fields else "model": model})
    return model


def _note_data(state: State, name: str, call: Call) -> None:
    if name == "load_dataset":
        files = call.get("data_files")
        splits = state.thing(files, "dict")
        if files == Const(None):
            files = call.get("path", 0)
        state.note(data=splits.fields.get("train") if splits else files)
    elif name in _READERS:
        state.note(data=call.get("", 0))


def is_trainers_call(state: State, call: Call) -> bool:
    """Return whether a call has the Trainer's arguments.

    Projects include copies of the Trainer, which take the same ones.
    """
    return "model" in call.keywords and state.thing(call.keywords.get("args"), "arguments") is not None


def trainer(state: State, callee: Symbol, call: Call) -> Ref:
    fields = {**call.keywords, "model": call.get("model", 0)}
    if "args" not in fields and len(call.positional) > 1:
        fields["args"] = next((value for value in call.positional if state.thing(value, "arguments")), None)
    fields["by_position"] = Const(len(call.positional))
    made = state.new(Instance("trainer", fields, call.is_open, callee.dotted))
    state.note(trainer=made)
    return made


def method(state: State, owner: Value, name: str, call: Call) -> Value:
    thing = state.thing(owner)
    if name == "backward" or (name == "train" and thing and thing.kind == "trainer"):
        state.has_trained = True
    elif name == "requires_grad_":
        note_requires_grad(state, call.get("requires_grad", 0, default=True))
    elif isinstance(owner, Ref) and thing and thing.kind == "arguments" and name.startswith("set_"):
        state.forget(owner)
    elif isinstance(owner, Ref) and thing and thing.kind == "model":
        return _models_method(state, owner, name, call)
    elif isinstance(owner, Ref) and thing and thing.kind == loaded_data.KIND:
        return loaded_data.method(state, owner, name)
    elif name not in _LOGGING:
        hand_over(state, call, name)
    return None


def _models_method(state: State, model: Ref, name: str, call: Call) -> Value:
    if name in _CASTS:
        state.update(model, {"cast": Symbol(_CASTS[name]), "cast_by": Const(name)})
    elif name == "to":
        target = call.get("dtype", 1 if len(call.positional) > 1 else 0)
        if is_dtype(target) or "dtype" in call.keywords:
            state.update(model, {"cast": target, "cast_by": Const(name)})
    elif name == "quantize":
        state.update(model, {"own_quantization": call.get("bits", 0)})
    elif name in ("gradient_checkpointing_enable", "gradient_checkpointing_disable"):
        state.update(model, {"checkpointing": Const(name.endswith("enable"))})
    elif name == "resize_token_embeddings":
        state.update(model, {"resized": _YES})
    elif name in ("add_adapter", "load_adapter", "merge_and_unload"):
        state.update(model, {"adapter": call.get("adapter_config", 0) if name == "add_adapter" else None})
    elif name.startswith(("freeze", "unfreeze")):
        note_requires_grad(state, Const(name.startswith("un")))
    elif name in ("generate", "chat"):
        state.update(model, {"generates": _YES})
    return model if name in (*_CASTS, "to", "cuda", "train", "eval", "quantize", "merge_and_unload") else None


def hand_over(state: State, call: Call, callee: str = "") -> None:
    """Record that code which was not read gets the model or the tokenizer, and may do anything to it."""
    for value in (*call.positional, *call.keywords.values()):
        if isinstance(value, Ref) and state[value].kind in ("model", "tokenizer", loaded_data.KIND):
            state.update(value, {"handed_over": _YES})
            if callee and callee not in _KNOWN_CALLS and state[value].kind == "model":
                state.update(value, {UNKNOWN_CALLEE + callee: _YES})
