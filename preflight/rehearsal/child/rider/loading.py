"""Loading each model of the job: from the weights on disk where they are, and else from noise."""

from __future__ import annotations

import weakref
from types import ModuleType
from typing import Any, Callable

from ..after_import import entered
from ..failure import SilentFailureError
from ..shrink import depth_of, text_section
from .depth import REAL_LAYERS
from .moments import METER
from .ride import Ride, wrap

_QUANTIZED = ("4bit", "8bit")  # in the names of bitsandbytes' layers and parameters


def watch_loading(ride: Ride, module: Any) -> None:
    @wrap(module.PreTrainedModel, "from_pretrained")
    def from_pretrained(original: Any, cls: Any, *arguments: Any, **keywords: Any) -> Any:
        from .noise import load_with_any_weights

        if "pretrained_model_name_or_path" in keywords:
            arguments = (keywords.pop("pretrained_model_name_or_path"), *arguments)
        return _loaded(ride, lambda: load_with_any_weights(ride, original, cls, arguments, keywords), keywords)

    @wrap(module.PreTrainedModel, "_from_config")
    def from_config(original: Any, *arguments: Any, **keywords: Any) -> Any:
        return _loaded(ride, lambda: original(*arguments, **keywords), {})

    @wrap(module, "caching_allocator_warmup")
    def warm_up(original: Any, *arguments: Any, **keywords: Any) -> None:
        METER.enter("load", f"warm-up {len(ride.models)}")
        original(*arguments, **keywords)
        METER.enter("load", f"weights {len(ride.models)}")


def watch_vllm(ride: Ride, module: ModuleType) -> None:
    @wrap(module.LLM, "__init__")
    def start(original: Any, *arguments: Any, **keywords: Any) -> None:
        ride.wait_for_turn()
        ride.unproved("memory: vLLM takes a share of the card, whatever the model's depth", spoils_memory=True)
        original(*arguments, **keywords)


def _loaded(ride: Ride, load: Callable[[], Any], keywords: dict[str, Any]) -> Any:
    with entered("loading") as is_outermost:
        if not is_outermost:  # a part of the model, such as its vision tower
            return load()
        ride.wait_for_turn()
        with ride.during("load"):
            METER.enter("load", f"weights {len(ride.models)}")
            loaded = load()
            model = loaded[0] if isinstance(loaded, tuple) else loaded
            _require_quantized(ride, model, keywords)
            _watch(ride, model)
        METER.enter("prepare", f"model {len(ride.models)}")
    return loaded


def _watch(ride: Ride, model: Any) -> None:
    from ..checkpoint import layer_stacks

    layers = depth_of(text_section(model.config.to_dict()))
    real_layers = REAL_LAYERS.get((model.config.model_type, layers), layers)
    for number, stack in enumerate(layer_stacks(model, layers)):
        METER.split_at(stack, starts_a_pass=number == 0)
    if len(set(map(str, (getattr(model, "hf_device_map", None) or {}).values()))) > 1:
        ride.unproved("memory: a device map places a few layers otherwise than it would all", spoils_memory=True)
    ride.models.append(weakref.ref(model))
    ride.send("model", layers=layers, real_layers=real_layers)


def _require_quantized(ride: Ride, model: Any, keywords: dict[str, Any]) -> None:
    config = keywords.get("quantization_config")
    options = {**keywords, **(config if isinstance(config, dict) else {})}
    asked = [bits for bits in _QUANTIZED if options.get(f"load_in_{bits}") or getattr(config, f"load_in_{bits}", False)]
    kinds = {type(each).__name__.lower() for each in (*model.modules(), *model.parameters())}
    if asked and not any(bits in kind for bits in (*_QUANTIZED, "int8") for kind in kinds):
        ride.fail(SilentFailureError("nothing-quantized", f"{asked[0]} was asked for, but no layer was quantized"))
        ride.end()
