import pytest

from preflight.data.as_json import data_from_json
from preflight.data.record import Data, Fault
from preflight.model.record import Tokenizer
from preflight.rules.judge import judge
from tests.rules.builders import LLAMA, SHAPE, facts, machine

TEXT = Data("a.jsonl", "json", 10, layout="alpaca", columns=("instruction", "output"), longest=90)
IDS = TEXT._replace(layout="token ids", tokenized=True, embedding_rows=32000, lowest_id=0, highest_id=31999)


def with_fault(data, kind, rows=1):
    return data._replace(faults={kind: Fault(rows, ("line 4",), "something")})


def severities(data, *args, **kwargs):
    findings = judge(facts(*args, **kwargs)._replace(data=data)).findings
    return {finding.id: finding.severity for finding in findings if finding.id.startswith("data-")}


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (TEXT, {}),
        (IDS, {}),
        (TEXT._replace(rows=0), {"data-empty": "error"}),
        (with_fault(TEXT._replace(rows=0), "unreadable"), {"data-unreadable": "error"}),
        (with_fault(TEXT, "not-object"), {"data-unreadable": "error"}),
        (with_fault(TEXT._replace(rows=0), "not-object"), {"data-dialect": "warning"}),
        (with_fault(TEXT, "encoding"), {"data-unreadable": "error"}),
        (with_fault(TEXT, "delimiter"), {"data-dialect": "warning"}),
        (with_fault(TEXT, "spelling"), {"data-dialect": "warning"}),
        (with_fault(TEXT, "constant"), {"data-dialect": "warning"}),
        (with_fault(TEXT, "malformed"), {"data-malformed-rows": "warning"}),
        (with_fault(TEXT, "empty"), {"data-empty-rows": "warning"}),
        (TEXT._replace(missing_columns=("text",)), {"data-missing-column": "error"}),
        (with_fault(IDS, "masked", 9), {"data-labels-masked": "warning"}),
        (with_fault(IDS, "masked", 10), {"data-labels-masked": "error"}),
        (with_fault(IDS, "unequal"), {"data-labels-length": "error"}),
    ],
)
def test_each_fault_gives_one_finding(data, expected):
    assert severities(data) == expected


@pytest.mark.parametrize(
    ("stored", "fix"),
    [
        ({"cause": "not-utf8"}, "as UTF-8"),
        ({"cause": "lfs-pointer"}, "git lfs pull"),
        ({"cause": "cut-short"}, "Download or export"),
        ({"cause": "bad-row"}, "remove those rows"),
        ({"cause": "of-a-later-release"}, "Correct the file"),
        ({}, "Correct the file"),
    ],
)
def test_the_fix_for_an_unreadable_file_follows_its_cause_and_not_its_words(stored, fix):
    fault = {"rows": 1, "places": ["line 4"], "detail": "UTF-8, LFS, cut short", **stored}
    data = data_from_json({"format": "json", "faults": {"unreadable": fault}})
    (finding,) = judge(facts()._replace(data=data)).findings
    assert fix in finding.fix


@pytest.mark.parametrize(("version", "expected"), [("5.0.0", {"data-unreadable": "error"}), ("5.0.1", {}), (None, {})])
def test_a_marked_array_fails_only_older_datasets(version, expected):
    assert severities(with_fault(TEXT, "marked-array"), machine({"datasets": version})) == expected


@pytest.mark.parametrize(
    ("figures", "resizes", "expected"),
    [
        ({"highest_id": 32499}, False, "error"),
        ({"highest_id": 32499}, True, None),
        ({"highest_id": 32500}, True, "warning"),
        ({"highest_id": 50256}, True, "error"),
        ({"lowest_id": -1}, True, "error"),
        ({"highest_id": 50256, "caches": 2, "stale_caches": 2}, False, "error"),
        ({"highest_id": 50256, "caches": 2, "stale_caches": 1}, False, "warning"),
    ],
)
def test_ids_outside_the_embedding_are_an_error_unless_a_resize_may_cover_them(figures, resizes, expected):
    data, model = with_fault(IDS, "outside")._replace(**figures), LLAMA._replace(tokenizer=Tokenizer(32500))
    assert severities(data, model=model, resizes_embedding=resizes).get("data-ids-outside-embedding") == expected


def test_an_encoder_decoder_may_have_labels_of_another_length():
    t5 = LLAMA._replace(shape=SHAPE._replace(family="t5", encoder_layers=2))
    assert severities(with_fault(IDS, "unequal"), model=t5) == {}


def test_an_unknown_layout_is_a_skip_unless_the_trainer_needs_a_known_one():
    unknown = TEXT._replace(layout=None, longest=None)
    assert "data-missing-column" in [skip.id for skip in judge(facts()._replace(data=unknown)).skipped]
    assert severities(unknown, trainer="trl") == {"data-missing-column": "warning"}
    assert severities(TEXT, objective="dpo") == {"data-missing-column": "warning"}
