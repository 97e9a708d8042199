"""A summary of the data, from a report or from the scanner."""

from __future__ import annotations

from preflight.base.codec import Converters, Node, from_json
from preflight.base.converters import FORGIVING, amount, any_text, line, one_or_more, required_line
from preflight.data.record import Data, Fault, RoughLength

_CONVERTERS: Converters = {
    **FORGIVING,
    str: line,
    Data.name: lambda node: any_text(node) or "the data",
    Data.format: required_line,
    Data.longest_place: any_text,
    RoughLength.place: any_text,
    **dict.fromkeys((Data.lowest_id, Data.highest_id), lambda node: from_json(int, node)),  # they may be negative
    Fault.rows: lambda node: amount(node) or 1,
    Fault.places: one_or_more(any_text),
}


def data_from_json(content: object, file_name: str = "") -> Data:
    return from_json(Data, Node(content, file_name, "data"), _CONVERTERS)
