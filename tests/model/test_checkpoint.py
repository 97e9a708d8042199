import pytest

from preflight.model.files.checkpoint import (
    config_traits,
    read_dtype,
    read_quantization,
    tokenizer_format,
    weight_format,
)
from preflight.model.record import Quantization


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (None, None),
        ({"quant_method": "gptq", "bits": "4", "group_size": -1}, Quantization("gptq", 4)),
        ({"quant_method": "AWQ", "bits": 4, "group_size": 128}, Quantization("awq", 4, 128)),
        ({"quant_method": "fp8"}, Quantization("fp8", 8)),
        ({"load_in_8bit": True}, Quantization("bitsandbytes", 8)),
        ({"load_in_4bit": True, "bnb_4bit_use_double_quant": True}, Quantization("bitsandbytes", 4, None, True)),
        ({"load_in_4bit": False, "load_in_8bit": "false"}, None),
    ],
)
def test_quantization(settings, expected):
    assert read_quantization({"quantization_config": settings, "quantization_bit": 0}) == expected


def test_vendor_quantization():
    assert read_quantization({"quantization_bit": 4}) == Quantization("vendor", 4)


@pytest.mark.parametrize(
    ("config", "expected"),
    [({"torch_dtype": "float16"}, "fp16"), ({"text_config": {"dtype": "bfloat16"}}, "bf16"), ({}, None)],
)
def test_dtype(config, expected):
    assert read_dtype(config) == expected


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"rope_scaling": {"rope_type": "llama3"}}, {"llama3-rope"}),
        ({"rope_scaling": {"type": "linear", "factor": 2}}, set()),
        ({"quantization_bit": 4, "quantization_embeddings": True}, {"quantized-embedding"}),
        ({"quantization_bit": 4, "quantization_embeddings": False}, set()),
    ],
)
def test_config_traits(config, expected):
    assert config_traits(config) == expected


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["pytorch_model.bin", "model-00001-of-00002.safetensors"], "safetensors"),
        (["pytorch_model.bin.index.json", "adapter_model.safetensors"], "bin"),
        (["training_args.bin"], None),
    ],
)
def test_weight_format(files, expected):
    assert weight_format(files) == expected


def test_tokenizer_format():
    assert tokenizer_format(["tokenizer.model", "tokenizer.json"], []) == "json"
    assert tokenizer_format(["tokenizer.model"], []) == "sentencepiece"
    assert tokenizer_format(["tokenizer.model"], ["glm4-code"]) == "tiktoken"
    assert tokenizer_format(["config.json"], []) is None
