import json

import pytest

from preflight.base.errors import InputError
from preflight.base.findings import Skip
from preflight.model.as_json import model_from_json, model_to_json
from preflight.model.record import Model
from preflight.model.sources import catalogue

SAMPLE = model_to_json(catalogue.look_up("chatglm2-6b-int4"))


def test_round_trip():
    unknown = Model("acme/tiny", skipped=(Skip("model", "offline"),))
    for model in [unknown, *map(catalogue.look_up, catalogue.known_names())]:
        assert model_from_json(json.loads(json.dumps(model_to_json(model)))) == model


def test_a_later_releases_keys_are_passed_over():
    assert model_from_json({**SAMPLE, "new": 1, "shape": {**SAMPLE["shape"], "new": 1}}) == model_from_json(SAMPLE)


def test_a_folder_is_neither_written_nor_read():
    assert "folder" not in model_to_json(Model("a", folder="/srv/a"))
    assert model_from_json({**SAMPLE, "folder": "/srv/a"}).folder is None


def test_an_error_names_the_file():
    with pytest.raises(InputError, match=r"^report\.json: model\.name is missing$"):
        model_from_json({}, "report.json")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"name": None}, "model.name is missing"),
        ({"dtype": "fp7"}, "model.dtype must be one of"),
        ({"traits": "nested-head"}, "model.traits must be a list"),
        ({"traits": [[]]}, r"model.traits\[0\] must be text"),
        ({"skipped": [1]}, r"model.skipped\[0\] must be an object"),
        ({"quantization": {"bits": 4}}, "model.quantization.method"),
        ({"shape": []}, "model.shape must be"),
        ({"shape": {**SAMPLE["shape"], "layers": True}}, "model.shape.layers"),
        ({"shape": {**SAMPLE["shape"], "vocab": -1}}, "model.shape.vocab"),
        ({"shape": {**SAMPLE["shape"], "heads": 0}}, "heads"),
        ({"shape": {**SAMPLE["shape"], "family": "absent"}}, "family"),
    ],
)
def test_bad_values_are_named(changes, message):
    with pytest.raises(InputError, match=message):
        model_from_json({**SAMPLE, **changes})
