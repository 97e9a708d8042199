"""The built-in models, one a line of catalogue.txt: `ids | facts | shape | sources`."""

from __future__ import annotations

import json
import os
from functools import lru_cache
from typing import Any, Mapping, Sequence

from preflight.model.architecture.shape import Shape
from preflight.model.record import Model, Quantization
from preflight.model.sources.names import key_of, refers_to

CATALOGUE_PATH = os.path.join(os.path.dirname(__file__), "catalogue.txt")
_QUANTIZATION_KEYS = Quantization._fields[1:]


def look_up(name: str) -> Model | None:
    """The catalogue's model of this name, or None.

    Where several owners publish one name, the name alone means the first line.
    """
    line = _line_of(name)
    return parse_line(line) if line else None


def ids_of(name: str) -> list[str]:
    """Every name of the catalogue's model of this name."""
    return _ids(_line_of(name))


def known_names() -> list[str]:
    return [name for _, line in _lines() for name in _ids(line)]


def parse_line(line: str) -> Model:
    ids, facts_text, shape_text, sources = line.split("|")
    facts, fields = _parse_pairs(facts_text), _parse_pairs(shape_text)
    quantization = None
    if "quant" in facts:
        quantization = Quantization(facts["quant"], **{key: facts[key] for key in _QUANTIZATION_KEYS if key in facts})
    return Model(
        name=ids.split()[0],
        found_in="catalogue",
        model_type=facts["type"],
        shape=Shape(**fields) if fields else None,
        dtype=facts.get("dtype"),
        quantization=quantization,
        weight_format=facts.get("weights"),
        tokenizer_format=facts.get("tokenizer"),
        custom_code=facts.get("custom_code", False),
        traits=_parse_set(facts.get("traits")),
        revision_traits=_parse_set(facts.get("revision_traits")),
        imports=_parse_set(facts.get("imports")),
        revision_imports=_parse_set(facts.get("revision_imports")),
        helper_packages=_parse_set(facts.get("helpers")),
        sources=tuple(sources.split()),
        figures_from=facts["from"],
    )


def format_line(model: Model, other_ids: Sequence[str] = ()) -> str:
    facts: dict[str, Any] = {"type": model.model_type, "from": model.figures_from, "dtype": model.dtype}
    if model.quantization:
        facts.update(zip(("quant", *_QUANTIZATION_KEYS), model.quantization))
    facts.update(
        weights=model.weight_format,
        tokenizer=model.tokenizer_format,
        custom_code=model.custom_code,
        traits=",".join(sorted(model.traits)),
        revision_traits=",".join(sorted(model.revision_traits)),
        imports=",".join(sorted(model.imports)),
        revision_imports=",".join(sorted(model.revision_imports)),
        helpers=",".join(sorted(model.helper_packages)),
    )
    fields = model.shape._asdict() if model.shape else {}
    defaults = Shape._field_defaults
    sections = [
        " ".join([model.name, *other_ids]),
        _format_pairs({key: value for key, value in facts.items() if value}),
        _format_pairs({key: value for key, value in fields.items() if key not in defaults or value != defaults[key]}),
        " ".join(model.sources),
    ]
    return " | ".join(sections)


@lru_cache(maxsize=None)
def _lines() -> list[tuple[str, str]]:
    """Each line, after its ids in lower case."""
    with open(CATALOGUE_PATH, encoding="utf-8") as file:
        return [(line.partition("|")[0].lower(), line) for line in file if not line.startswith("#")]


def _line_of(name: str) -> str:
    typed = key_of(name)
    for ids, line in _lines():
        if typed.repository in ids and any(refers_to(typed, key_of(known)) for known in ids.split()):
            return line
    return ""


def _ids(line: str) -> list[str]:
    return line.partition("|")[0].split()


def _parse_pairs(text: str) -> dict[str, Any]:
    pairs = (pair.split("=", 1) for pair in text.split())
    return {key: _parse_value(value) for key, value in pairs}


def _parse_value(text: str) -> Any:
    """The text as a JSON scalar, or else unchanged."""
    try:
        return json.loads(text)
    except ValueError:
        return text


def _parse_set(text: str | None) -> frozenset[str]:
    return frozenset(text.split(",") if text else ())


def _format_pairs(values: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in values.items())
