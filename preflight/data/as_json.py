"""A summary of the data as it stands in a report, and back."""

from __future__ import annotations

from typing import Any, Mapping

from preflight.base.errors import InputError
from preflight.data.record import Data, Fault
from preflight.machine.fields import Fields


def data_from_json(content: object) -> Data:
    if not isinstance(content, Mapping):
        raise InputError("data must be a JSON object, in braces")
    fields = Fields(content, "data.")
    faults = fields.table("faults")
    return Data(
        name=str(content.get("name") or "the data"),
        format=fields.required_text("format"),
        rows=fields.amount("rows") or 0,
        model=fields.text("model"),
        embedding_rows=fields.amount("embedding_rows"),
        complete=fields.flag("complete") is not False,
        layout=fields.text("layout"),
        tokenized=bool(fields.flag("tokenized")),
        columns=fields.texts("columns") or (),
        missing_columns=fields.texts("missing_columns") or (),
        faults={kind: _fault(faults.table(kind)) for kind in faults.values},
        longest=fields.amount("longest"),
        longest_place=str(content.get("longest_place") or ""),
        median=fields.amount("median"),
        sampled=bool(fields.flag("sampled")),
        why_no_lengths=fields.text("why_no_lengths") or "",
        lowest_id=_id(fields, "lowest_id"),
        highest_id=_id(fields, "highest_id"),
        caches=fields.amount("caches") or 0,
        stale_caches=fields.amount("stale_caches") or 0,
    )


def _fault(fields: Fields) -> Fault:
    places: Any = fields.values.get("places")
    if not (isinstance(places, list) and places):
        fields.refuse("places", "a list with at least one place")
    return Fault(
        fields.amount("rows") or 1, tuple(map(str, places)), fields.text("detail") or "", fields.text("cause") or ""
    )


def _id(fields: Fields, key: str) -> int | None:
    value = fields.values.get(key)
    return value if value is None or isinstance(value, int) else fields.refuse(key, "a whole number")
