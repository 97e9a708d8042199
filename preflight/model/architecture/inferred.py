"""A Llama-like Shape for an architecture that isn't modelled, where the checkpoint's own tensors confirm it."""

from __future__ import annotations

import os
from typing import Any, Collection, Mapping

from preflight.base.errors import InputError
from preflight.model.architecture.components import count_params
from preflight.model.architecture.config import read_shape
from preflight.model.architecture.layout import LayerKind, layer_weights
from preflight.model.architecture.shape import Shape
from preflight.model.files.safetensors import StoredTensor, read_header

_TOLERANCE = 0.02
_LONGEST_CONVOLUTION = 16
_MOST_FILES = 1000


def infer_shape(config: Mapping[str, Any], folder: str, file_names: Collection[str]) -> Shape | None:
    """The model's shape as a Llama's, or None.

    It must be an unquantized decoder with about as many parameters as a Llama of the same sizes.
    """
    architectures = str(config.get("architectures"))
    if "ForCausalLM" not in architectures or config.get("quantization_config") or config.get("is_encoder_decoder"):
        return None
    shards = [name for name in file_names if name.startswith("model") and name.endswith(".safetensors")]
    if not 0 < len(shards) <= _MOST_FILES:
        return None
    try:
        shape = read_shape({**config, "model_type": "llama"})
        tensors = {name: each for shard in shards for name, each in read_header(os.path.join(folder, shard)).items()}
    except InputError:  # another architecture may mean something else by a key, and a cache may lack the weights
        return None
    if shape is None or shape.experts or shape.linear_key_heads:
        return None
    tables = [each for each in tensors.values() if each.shape == (shape.vocab, shape.hidden)]
    shape = shape._replace(tied=len(tables) == 1)
    return shape if tables and _agrees(shape, tensors) else None


def _agrees(shape: Shape, tensors: Mapping[str, StoredTensor]) -> bool:
    """Whether the stored tensors match the shape.

    The tolerance is a fraction of the layers alone, since a large vocabulary could hide a difference in them.
    """
    if any(len(each.shape) > 2 and each.shape[-1] <= _LONGEST_CONVOLUTION for each in tensors.values()):
        return False  # a convolution marks a recurrent layer, whose activations are nothing like attention's
    total = sum(each.numel for each in tensors.values())
    in_layers = shape.layers * sum(weight.params for weight in layer_weights(shape, LayerKind()).values())
    return abs(total - count_params(shape)) <= _TOLERANCE * in_layers
