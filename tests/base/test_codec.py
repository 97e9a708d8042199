from __future__ import annotations

import json
import typing
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Callable, Literal, Mapping, NamedTuple, Optional, Tuple

import pytest

from preflight.base.annotations import field_type
from preflight.base.codec import Node, from_json, to_json
from preflight.base.converters import FORGIVING, amount, figure, line, one_or_more
from preflight.base.errors import InputError
from preflight.base.findings import Skip

if TYPE_CHECKING:
    from preflight.base.findings import Finding as Found

Colour = Literal["red", "green"]


class Part(NamedTuple):
    name: str
    size: int | None
    parts: tuple[Part, ...] = ()


class Whole(NamedTuple):
    count: int = 1
    share: float = 0.5
    is_on: bool = True
    colour: Colour | None = None
    pair: tuple[int, str] | None = None
    names: frozenset[str] = frozenset()
    by_name: Mapping[str, tuple[Part, ...]] = MappingProxyType({})
    config: Mapping[str, Any] = MappingProxyType({})
    anything: Any = None
    skip: typing.Optional[Skip] = None  # noqa: UP045
    found: None | Found = None  # noqa: RUF036


class Unreadable(NamedTuple):
    call: Callable[[], int] | None = None
    absent: Nowhere | None = None  # noqa: F821


PART = Part("a", None, (Part("b", 2),))
WHOLE = Whole(
    -3, 2.5, False, "red", (1, "x"), frozenset("ba"), {"k": (PART,)}, {"a": None, "b": [1]}, [{}], Skip("a", "b")
)


def read(content, converters=None, kind=Whole):
    return from_json(kind, Node(content, "a.json"), converters)


@pytest.mark.parametrize("omit_defaults", [False, True])
@pytest.mark.parametrize("whole", [WHOLE, Whole()])
def test_a_record_comes_back_from_json(whole, omit_defaults):
    assert read(json.loads(json.dumps(to_json(whole, omit_defaults=omit_defaults)))) == whole


def test_records_become_objects_and_sets_become_sorted_lists():
    assert to_json(Part("b", None)) == {"name": "b", "size": None, "parts": []}
    assert to_json(Whole(0, names=frozenset("cab")), omit_defaults=True) == {"count": 0, "names": ["a", "b", "c"]}


def test_unknown_keys_are_passed_over_and_absent_ones_take_the_default():
    content = {"later": [1], "count": None, "by_name": {"k": [None, {"name": "a", "later": 1}], "gone": None}}
    assert read(content) == Whole(by_name={"k": (Part("a", None),)})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([], "must be an object, in braces, not []"),
        ({"count": "1"}, "count must be a whole number, not '1'"),
        ({"count": True}, "count must be a whole number, not True"),
        ({"share": "a\nb"}, r"share must be a number, not 'a\nb'"),
        ({"is_on": 1}, "is_on must be true or false, not 1"),
        ({"colour": "blue"}, "colour must be one of red, green, not 'blue'"),
        ({"pair": [1]}, "pair must be a list of 2 items, not [1]"),
        ({"pair": [1, 2]}, "pair[1] must be text, not 2"),
        ({"names": "a"}, "names must be a list, in square brackets, not 'a'"),
        ({"by_name": {"k": [{"name": "a", "parts": [{}]}]}}, "by_name.k[0].parts[0].name is missing"),
        ({"by_name": {"a\nb": []}}, r"by_name has the key 'a\nb', which is not a name"),
        ({"config": []}, "config must be an object, in braces, not []"),
        ({"count": "x" * 500}, "count must be a whole number, not '" + "x" * 59),
    ],
)
def test_an_error_names_the_file_and_the_key(content, message):
    with pytest.raises(InputError) as raised:
        read(content)
    assert str(raised.value) == f"a.json: {message}"


def test_a_fields_converter_comes_before_its_types():
    converters = {int: amount, Part.size: lambda node: -node.value, Whole.is_on: None}
    content = {"count": " 7.5", "is_on": False, "by_name": {"k": [{"name": "a", "size": 2}]}}
    assert read(content, converters) == Whole(7, by_name={"k": (Part("a", -2),)})


def test_a_converter_changes_or_leaves_out_a_written_field():
    converters = {Part.name: str.upper, Part.size: None}
    assert to_json(PART, converters) == {"name": "A", "parts": [{"name": "B", "parts": []}]}


def test_forgiving_converters_take_text_and_supply_what_is_missing():
    assert read({"count": "3", "is_on": "No", "skip": {}}, FORGIVING) == Whole(3, is_on=False, skip=Skip("", ""))


@pytest.mark.parametrize(
    ("convert", "value", "message"),
    [
        (amount, -1, "a number, zero or more"),
        (figure(int), 2**31 + 1, "from 0 to"),
        (figure(float), float("nan"), "from 0 to"),
        (line, "a\x1b[2J", "one line of text"),
        (one_or_more(line), [None], "at least one item"),
    ],
)
def test_converters_refuse_what_is_unsafe(convert, value, message):
    with pytest.raises(InputError, match=message):
        convert(Node(value))


def test_annotations_have_one_form_on_every_python():
    assert field_type(Whole, "pair") == Optional[Tuple[int, str]]
    assert field_type(Whole, "by_name") == Mapping[str, Tuple[Part, ...]]


def test_a_name_that_is_imported_only_for_type_checkers_is_found():
    found = read({"found": {"id": "a", "severity": "info", "message": "b"}}).found
    assert (type(found).__name__, found.message) == ("Finding", "b")


def test_a_type_that_cannot_be_read_is_a_fault_only_where_its_key_is_given():
    assert read({}, kind=Unreadable) == Unreadable()
    with pytest.raises(TypeError, match="call needs a converter"):
        read({"call": 1}, kind=Unreadable)
    with pytest.raises(NameError, match="Nowhere"):
        read({"absent": 1}, kind=Unreadable)
