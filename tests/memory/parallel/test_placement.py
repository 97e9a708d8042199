"""Our placement against the real planners, on models without weights."""

import random
from collections import Counter

import pytest

from preflight.job.record import Job
from preflight.machine.record import Machine
from preflight.memory.parallel.placement import joined, place
from preflight.memory.resolved_job import resolve_choices
from preflight.model.architecture.components import count_params
from preflight.model.architecture.config import read_shape
from preflight.model.record import Model

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers", minversion="5")
planner = pytest.importorskip("accelerate.utils.modeling")
pytest.importorskip("bitsandbytes")

SMALL = {"hidden_size": 1024, "num_hidden_layers": 12, "num_attention_heads": 8, "intermediate_size": 4096}
GROUPED = {**SMALL, "num_key_value_heads": 2, "head_dim": 128}
CONFIGS = {
    "llama": {**GROUPED, "vocab_size": 32000},
    "qwen2": {**GROUPED, "vocab_size": 151936, "tie_word_embeddings": True},
    "qwen3": {**GROUPED, "vocab_size": 151936, "tie_word_embeddings": False},
    "gemma2": {**GROUPED, "vocab_size": 64000},
    "mixtral": {**GROUPED, "num_local_experts": 4},
    "gpt_neox": SMALL,
    "phi": SMALL,
}
BYTES = {"none": 2, "8bit": 1, "4bit": 0.5}


def meta_model(model_type):
    config = transformers.AutoConfig.for_model(model_type, **CONFIGS[model_type])
    with torch.device("meta"):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


def transformers_5_planner(model, quant, monkeypatch):
    from transformers.integrations import accelerate as own
    from transformers.quantizers import AutoHfQuantizer

    quantizer = None
    if quant != "none":
        config = transformers.BitsAndBytesConfig(**{f"load_in_{quant}": True}, llm_int8_enable_fp32_cpu_offload=True)
        quantizer = AutoHfQuantizer.from_config(config, pre_quantized=False)
        with torch.device("meta"):
            quantizer.preprocess_model(model, dtype=torch.bfloat16, device_map="auto")

    def plan(memory):
        monkeypatch.setattr(own, "accelerate_max_memory", lambda given=None: dict(given or memory))
        return own._get_device_map(model, "auto", None, quantizer)

    return plan


def accelerate_planner(model, quant, monkeypatch):
    """Called as transformers 4 calls it."""
    from accelerate.utils import CustomDtype

    head = model.get_output_embeddings()
    exempt = {id(parameter) for parameter in head.parameters()}
    options = {
        "dtype": {"none": torch.bfloat16, "8bit": torch.int8, "4bit": CustomDtype.INT4}[quant],
        "special_dtypes": {name: torch.bfloat16 for name, each in model.named_parameters() if id(each) in exempt},
        "no_split_module_classes": list(model._no_split_modules),
    }

    def plan(memory):
        monkeypatch.setattr(planner, "get_max_memory", lambda given=None: dict(given or memory))
        limits = planner.get_balanced_memory(model, **options)
        scale = 1 if quant == "none" else 0.9
        return planner.infer_auto_device_map(model, {key: scale * size for key, size in limits.items()}, **options)

    return plan


def device_of(name, device_map):
    return next(device for module, device in device_map.items() if f"{name}.".startswith(f"{module}.") or not module)


def summary(model, device_map):
    """Where the embedding and the head are, and how many layers each device has."""
    names = {module: name for name, module in model.named_modules()}
    layers = [name for module, name in names.items() if type(module).__name__ in model._no_split_modules]
    ends = (model.get_input_embeddings(), model.get_output_embeddings())
    return [device_of(names[end], device_map) for end in ends], Counter(device_of(name, device_map) for name in layers)


def our_summary(placement):
    groups = {**dict(enumerate(map(joined, placement.on_gpus))), "cpu": joined(placement.spilled)}
    ends = [
        next(device for device, modules in groups.items() if getattr(modules, end)) for end in ("embedding", "head")
    ]
    return ends, Counter({device: len(modules.layers) for device, modules in groups.items() if modules.layers})


@pytest.mark.parametrize("quant", BYTES)
@pytest.mark.parametrize("model_type", CONFIGS)
@pytest.mark.parametrize(("release", "real_planner"), [("5.0", transformers_5_planner), ("4.57", accelerate_planner)])
def test_modules_land_where_the_real_planner_puts_them(release, real_planner, model_type, quant, monkeypatch):
    model = meta_model(model_type)
    shape = read_shape(model.config.to_dict())
    resolved = resolve_choices(
        Machine(packages={"transformers": release}), Model("m", shape=shape), shape, Job(quant=quant), None
    )
    plan, draw, spills = real_planner(model, quant, monkeypatch), random.Random(0), set()
    for gpus in (1, 2, 3, 4) * 4:
        free = [int(count_params(shape) * BYTES[quant] / gpus * 2 ** draw.uniform(-1, 3.5)) for _ in range(gpus)]
        placement = place(resolved, free)
        assert our_summary(placement) == summary(model, plan({**dict(enumerate(free)), "cpu": 2**50})), free
        spills.add(bool(placement.spilled))
    assert spills == {True, False}
