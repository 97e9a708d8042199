"""What TRL's helpers give a script that calls them, as read from trainer/utils.py and model_config.py."""

from __future__ import annotations

from preflight.job.script.state import State
from preflight.job.script.values import Call, Const, Instance, Value, chosen_by, truth

# The defaults of its dataclasses that no release has changed.
DEFAULTS = {
    "ModelConfig": {
        **dict.fromkeys(("use_peft", "use_dora", "load_in_4bit", "load_in_8bit", "use_bnb_nested_quant"), False),
        **dict.fromkeys(("attn_implementation", "lora_target_modules", "lora_modules_to_save")),
        "lora_r": 16,
        "lora_dropout": 0.05,
        "trust_remote_code": False,
    }
}
_LORA_FIELDS = {
    "r": "lora_r",
    "lora_dropout": "lora_dropout",
    "target_modules": "lora_target_modules",
    "modules_to_save": "lora_modules_to_save",
    "use_dora": "use_dora",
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
    fields = {
        **switches,
        "bnb_4bit_compute_dtype": config.fields.get("dtype") or config.fields.get("torch_dtype"),
        "bnb_4bit_use_double_quant": config.fields.get("use_bnb_nested_quant"),
    }
    return state.new(Instance("quantization", fields, base="transformers.BitsAndBytesConfig"))


FUNCTIONS = {function.__name__: function for function in (get_peft_config, get_quantization_config)}
