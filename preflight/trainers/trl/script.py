"""What TRL's helpers give a script that calls them, as read from its utils.py and model_config.py."""

from __future__ import annotations

from preflight.job.script.libraries import new_model
from preflight.job.script.state import State
from preflight.job.script.values import Call, Const, Instance, Items, Ref, Symbol, Value, chosen_by, is_none, truth
from preflight.machine.record import Machine
from preflight.trainers.trl.releases import is_in


def _dtype(machine: Machine) -> str | None:
    return "float32" if is_in(machine, "", "0.27-") else None


# The defaults of its dataclasses. A function gives one that depends on the release.
DEFAULTS = {
    "ModelConfig": {
        **dict.fromkeys(("use_peft", "use_dora", "load_in_4bit", "load_in_8bit", "use_bnb_nested_quant"), False),
        **dict.fromkeys(("attn_implementation", "lora_target_modules", "lora_modules_to_save", "torch_dtype")),
        "dtype": _dtype,
        "lora_r": 16,
        "lora_dropout": 0.05,
        "lora_task_type": "CAUSAL_LM",
        "trust_remote_code": False,
    },
    "ScriptArguments": {
        "dataset_config": None,
        "dataset_train_split": "train",
        "dataset_test_split": "test",
        "dataset_streaming": False,
    },
}
_LORA_FIELDS = {
    "r": "lora_r",
    "lora_dropout": "lora_dropout",
    "target_modules": "lora_target_modules",
    "modules_to_save": "lora_modules_to_save",
    "use_dora": "use_dora",
    "task_type": "lora_task_type",
}


def get_peft_config(state: State, call: Call) -> Value:
    config = state.thing(call.get("model_args", 0))
    uses_peft = config.fields.get("use_peft") if config else None
    if config is None or not truth(uses_peft):
        return None if truth(uses_peft) is None else chosen_by(Const(None), uses_peft)
    fields = {name: config.fields.get(key) for name, key in _LORA_FIELDS.items()}
    return state.new(Instance("adapter", fields, base="peft.LoraConfig"))


def get_quantization_config(state: State, call: Call) -> Value:
    config = state.thing(call.get("model_args", 0))
    switches = {key: config.fields.get(key) if config else None for key in ("load_in_4bit", "load_in_8bit")}
    if config is None or None in switches.values():
        return None
    if not any(map(truth, switches.values())):
        return Const(None)
    older_name = config.fields.get("torch_dtype")
    fields = {
        **switches,
        "bnb_4bit_compute_dtype": config.fields.get("dtype") if is_none(older_name) else older_name,
        "bnb_4bit_use_double_quant": config.fields.get("use_bnb_nested_quant"),
    }
    return state.new(Instance("quantization", fields, base="transformers.BitsAndBytesConfig"))


def get_kbit_device_map(state: State, call: Call) -> Value:
    """Return the map that puts the whole model on the process's own GPU."""
    return state.new(Instance("dict", {"": None}))


def clone_chat_template(state: State, call: Call) -> Value:
    """Return the model and the tokenizer, which get a template's tokens and keep all else."""
    model, tokenizer = call.get("model", 0), call.get("tokenizer", 1)
    for value, field in ((model, "resized"), (tokenizer, "handed_over")):
        if isinstance(value, Ref):
            state.update(value, {field: Const(True)})
    return Items((model, tokenizer, None))


def from_pretrained(state: State, call: Call) -> Value:
    """Return a model with a value head. Those are its only language models with this method."""
    keywords = {"adapter" if key == "peft_config" else key: value for key, value in call.keywords.items()}
    loader, name = Symbol("trl.AutoModelForCausalLMWithValueHead"), call.get("pretrained_model_name_or_path", 0)
    return new_model(state, loader, call._replace(keywords=keywords), name)


FUNCTIONS = {
    "get_peft_config": get_peft_config,
    "get_quantization_config": get_quantization_config,
    "get_kbit_device_map": get_kbit_device_map,
    "clone_chat_template": clone_chat_template,
    "setup_chat_format": clone_chat_template,
    "from_pretrained": from_pretrained,
}
