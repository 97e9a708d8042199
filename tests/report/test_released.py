"""What a release promised, every later one keeps.

NEVER regenerate or edit the files in tests/fixtures/released/. They are what users already have. Where a test here
fails, fix the code. A later release adds files of its own beside them.
"""

import inspect
import json

import pytest

import preflight
from preflight.cli.commands import NAMES, cli, subcommand
from preflight.cluster.judge import IDS as CLUSTER_IDS
from preflight.explain import causes_of
from preflight.job.settings import SETTING_BY_KEY, SETTINGS
from preflight.job.values import Choice
from preflight.machine.snapshot import machine_to_json, read_machine
from preflight.matrix.load import load_matrix
from preflight.rules.judge import finding_ids
from tests.report.schema import SCHEMA, faults_in
from tests.setups import ROOT

RELEASED = sorted((ROOT / "tests" / "fixtures" / "released").iterdir())
each_release = pytest.mark.parametrize("folder", RELEASED, ids=[folder.name for folder in RELEASED])


def read(path):
    return json.loads(path.read_text(encoding="utf-8"))


def lost(old, new, path=""):
    """The places in `old` that `new` lacks, or holds another value at."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [place for key in old for place in lost(old[key], new.get(key, "absent"), f"{path}.{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [place for pair in zip(old, new) for place in lost(*pair, path)]
    return [] if old == new else [path]


def attributes(value, path):
    """Its public attributes, and those of the records that it holds directly."""
    for name in (name for name in dir(value) if not name.startswith("_")):
        yield f"{path}.{name}"
        held = getattr(value, name)
        record = held[0] if type(held) is tuple and held else held
        yield from (f"{path}.{name}.{field}" for field in getattr(record, "_fields", ()))


def explain_surface():
    cause = causes_of("ValueError: Attempting to unscale FP16 gradients.")[0]
    yield from (f"explain.causes_of({name})" for name in inspect.signature(causes_of).parameters)
    yield from (f"explain.Cause.{field}" for field in cause._fields)


def public_surface():
    """Each promise as one line."""
    parts = {"report": SCHEMA, **SCHEMA["$defs"]}
    commands = {"": cli, **{name: subcommand(name) for name in NAMES}}
    report = preflight.check(machine=RELEASED[0] / "report.json")
    names = {
        "python": [*preflight.__all__, *attributes(report, "Report"), *explain_surface()],
        "keyword": [*inspect.signature(preflight.check).parameters, *SETTING_BY_KEY],
        "flag": [
            f"{name} {flag}".strip()
            for name, command in commands.items()
            for option in command.params
            for flag in (*option.opts, *option.secondary_opts)
            if flag.startswith("-")
        ],
        "choice": [f"{one.name} {name}" for one in SETTINGS if isinstance(one.kind, Choice) for name in one.kind.names],
        "finding": [*finding_ids(load_matrix()), *CLUSTER_IDS],
        "key": [f"{name}.{key}" for name, part in parts.items() for key in part["properties"]],
    }
    return {f"{kind} {name}" for kind, listed in names.items() for name in listed}


@each_release
def test_no_public_name_is_gone(folder):
    promised = {line for path in folder.glob("surface*.txt") for line in path.read_text(encoding="utf-8").splitlines()}
    assert promised - public_surface() == set()


@each_release
@pytest.mark.parametrize("name", ["report.json", "report.md"])
def test_a_report_opens_whole(folder, name):
    old, new = read(folder / "report.json"), preflight.check(machine=folder / name).to_dict()
    assert faults_in(old) == []
    kept = ("verdict", "request", "configs", "model", "data", "machine")
    del old["request"]["said"]["data"]  # its summary stands in for it
    assert lost({key: old[key] for key in kept}, new) == []
    given = old["request"]["said"].keys() & old["job"].keys()
    assert {name: new["job"][name] for name in given} == {name: old["job"][name] for name in given}
    errors = [{one["id"] for one in report["findings"] if one["severity"] == "error"} for report in (old, new)]
    assert errors[0] and errors[0] <= errors[1]


@each_release
def test_a_machine_file_opens_whole(folder):
    assert lost(read(folder / "machine.json"), machine_to_json(read_machine(folder / "machine.json"))) == []


@each_release
def test_a_users_matrix_still_applies(folder):
    report = preflight.check("chatglm2-6b", machine=folder / "machine.json", matrix=folder / "matrix.toml")
    (finding,) = [finding for finding in report.findings if finding.id == "our-peft-is-patched"]
    assert finding[1:4] == ("error", "Our trainer doesn't run on peft 0.4.0.", "Load the newer module.")
