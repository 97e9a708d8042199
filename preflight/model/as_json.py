"""A Model as it stands in a report, and back."""

from __future__ import annotations

from typing import Any, Mapping, get_args

from preflight.base.errors import InputError
from preflight.base.findings import Skip
from preflight.model.architecture.shape import Shape
from preflight.model.record import Adapter, Fault, FaultKind, Model, Place, Quantization, StoredWeights, Tokenizer

_LARGEST_FIGURE = 2**31
_KINDS = {str: "text", int: "a whole number", float: "a number", bool: "true or false", list: "a list"}


def model_to_json(model: Model) -> dict[str, Any]:
    return {
        **{key: value for key, value in model._asdict().items() if key != "folder"},
        "shape": model.shape._asdict() if model.shape else None,
        "quantization": model.quantization._asdict() if model.quantization else None,
        "traits": sorted(model.traits),
        "revision_traits": sorted(model.revision_traits),
        "imports": sorted(model.imports),
        "revision_imports": sorted(model.revision_imports),
        "helper_packages": sorted(model.helper_packages),
        "sources": list(model.sources),
        "skipped": [skip._asdict() for skip in model.skipped],
        "weights": _part_to_json(model.weights),
        "tokenizer": _part_to_json(model.tokenizer),
        "adapter": _part_to_json(model.adapter),
    }


def _part_to_json(part: StoredWeights | Tokenizer | Adapter | None) -> dict[str, Any] | None:
    return None if part is None else {**part._asdict(), "faults": [fault._asdict() for fault in part.faults]}


def model_from_json(data: Mapping[str, Any]) -> Model:
    """Unknown keys are passed over, so that a later release's report still reads."""
    fields = _Fields(data, "model")
    return Model(
        name=fields.required("name", str),
        found_in=fields.choice("found_in", get_args(Place)),
        model_type=fields.optional("model_type", str),
        shape=_shape(data.get("shape")),
        shape_is_inferred=bool(fields.optional("shape_is_inferred", bool)),
        dtype=fields.choice("dtype", ("fp32", "fp16", "bf16")),
        quantization=_quantization(data.get("quantization")),
        weight_format=fields.choice("weight_format", ("safetensors", "bin")),
        tokenizer_format=fields.optional("tokenizer_format", str),
        custom_code=bool(fields.optional("custom_code", bool)),
        traits=frozenset(fields.texts("traits")),
        revision_traits=frozenset(fields.texts("revision_traits")),
        imports=frozenset(fields.texts("imports")),
        revision_imports=frozenset(fields.texts("revision_imports")),
        helper_packages=frozenset(fields.texts("helper_packages")),
        sources=tuple(fields.texts("sources")),
        skipped=tuple(_skip(skip) for skip in fields.optional("skipped", list) or ()),
        weights=_weights(data.get("weights")),
        tokenizer=_tokenizer(data.get("tokenizer")),
        adapter=_adapter(data.get("adapter")),
    )


class _Fields:
    """A JSON object whose values are checked as they are taken."""

    def __init__(self, data: object, where: str) -> None:
        if not isinstance(data, Mapping):
            raise InputError(f"{where} must be a JSON object, in braces")
        self.data = data
        self.where = where

    def optional(self, key: str, kind: type) -> Any:
        value = self.data.get(key)
        if value is None:
            return None
        if type(value) is not kind and (type(value), kind) != (int, float):
            raise InputError(f"{self.where}.{key} must be {_KINDS[kind]}, not {value!r:.40}")
        if kind in (int, float) and not 0 <= value <= _LARGEST_FIGURE:
            raise InputError(f"{self.where}.{key} is out of range: {value!r:.40}")
        return value

    def required(self, key: str, kind: type) -> Any:
        value = self.optional(key, kind)
        if value is None:
            raise InputError(f"{self.where}.{key} is missing")
        return value

    def choice(self, key: str, choices: tuple[str, ...]) -> Any:
        value = self.optional(key, str)
        if value is not None and value not in choices:
            raise InputError(f"{self.where}.{key} must be one of {', '.join(choices)}, not {value!r:.40}")
        return value

    def texts(self, key: str) -> list[str]:
        values = self.optional(key, list) or []
        if not all(isinstance(value, str) for value in values):
            raise InputError(f"{self.where}.{key} must be a list of text")
        return values


def _shape(data: object) -> Shape | None:
    from preflight.model.architecture.config import checked_shape

    if data is None:
        return None
    fields = _Fields(data, "model.shape")
    figures = {}
    for key in Shape._fields:
        if key in Shape._field_defaults:
            default = Shape._field_defaults[key]
            value = fields.optional(key, type(default))
            figures[key] = default if value is None else value
        else:
            figures[key] = fields.required(key, str if key == "family" else int)
    return checked_shape(Shape(**figures))


def _quantization(data: object) -> Quantization | None:
    if data is None:
        return None
    fields = _Fields(data, "model.quantization")
    return Quantization(
        method=fields.required("method", str),
        bits=fields.optional("bits", int),
        group_size=fields.optional("group_size", int),
        double_quant=bool(fields.optional("double_quant", bool)),
    )


def _skip(data: object) -> Skip:
    fields = _Fields(data, "model.skipped")
    return Skip(fields.required("id", str), fields.required("reason", str))


def _weights(data: object) -> StoredWeights | None:
    if data is None:
        return None
    fields = _Fields(data, "model.weights")
    return StoredWeights(
        stored_mib=fields.optional("stored_mib", int) or 0,
        total_mib=fields.optional("total_mib", int),
        embedding_rows=fields.optional("embedding_rows", int),
        faults=_faults(fields),
    )


def _tokenizer(data: object) -> Tokenizer | None:
    if data is None:
        return None
    fields = _Fields(data, "model.tokenizer")
    figures = {key: fields.optional(key, int) for key in ("size", "text_size", "pad_id", "end_id")}
    switches = {key: fields.optional(key, bool) for key in ("has_pad_token", "has_chat_template")}
    return Tokenizer(**figures, **switches, faults=_faults(fields))


def _adapter(data: object) -> Adapter | None:
    if data is None:
        return None
    fields = _Fields(data, "model.adapter")
    compared = bool(fields.optional("compared", bool))
    return Adapter(fields.required("name", str), fields.optional("base", str), compared, _faults(fields))


def _faults(part: _Fields) -> tuple[Fault, ...]:
    listed = [_Fields(fault, f"{part.where}.faults") for fault in part.optional("faults", list) or ()]
    return tuple(
        Fault(
            kind=fields.choice("kind", get_args(FaultKind)) or fields.required("kind", str),
            file=fields.required("file", str),
            detail=fields.optional("detail", str) or "",
            certain=fields.optional("certain", bool) is not False,
        )
        for fields in listed
    )
