import json
import re

import pytest

import preflight
from preflight.base.errors import InputError
from tests.setups import WORKING, run_python, write_json

ENTRY = """format = 1
[[bad]]
id = "our-driver"
title = "Our 2080 Ti nodes hang on this driver"
when = { driver = "==535.*", gpu_name = "*2080*" }
unless = [{ env = { NCCL_P2P_DISABLE = "1" } }]
problem = "Driver {driver} hangs on the {gpu}."
symptom = ["Xid 79", "fallen off the bus"]
fix = "Ask for a node with driver 550."
evidence = "ran"
sources = ["our wiki"]
"""


@pytest.fixture
def check(tmp_path):
    def check_with(*texts, encoding="utf-8", **arguments):
        paths = [tmp_path / f"矩阵{number}.toml" for number in range(len(texts))]
        for path, text in zip(paths, texts):
            path.write_bytes(text.encode(encoding))
        return preflight.check(machine=write_json(tmp_path / "machine.json", WORKING), matrix=paths, **arguments)

    return check_with


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_own_entry_is_judged_like_any_other(check, encoding):
    (finding,) = check(ENTRY, encoding=encoding).findings
    assert finding.message == "Driver 535.104.05 hangs on the NVIDIA GeForce RTX 2080 Ti."
    assert check(ENTRY, encoding=encoding, ignore="our-driver").verdict == "go"


def test_own_entries_last_for_one_check(check):
    assert check(ENTRY).verdict == "no-go"
    assert check().verdict == "go"


def test_the_flag_can_be_repeated(tmp_path):
    arguments = ["--machine", write_json(tmp_path / "machine.json", WORKING)]
    for name in ("first", "second"):
        (tmp_path / name).write_text(ENTRY.replace("our-driver", name), encoding="utf-8")
        arguments += ["--matrix", str(tmp_path / name)]
    done = run_python("-m", "preflight", "check", "--json", *arguments)
    assert [finding["id"] for finding in json.loads(done.stdout)["findings"]] == ["first", "second"]


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("our-driver", "torch-load-guard", "the id torch-load-guard is taken"),
        ("our-driver", "no-gpu", "the id no-gpu is taken"),
        ("format = 1", "format = 1\ndriver_floors = []", "driver_floors can't be added to"),
        ("NCCL_P2P_DISABLE", "HF_TOKEN", "unknown variable 'HF_TOKEN'"),
        ('env = { NCCL_P2P_DISABLE = "1" }', "deepspeed = { fp16.enabled = true }", "put a nested key in quotes"),
        ('"Xid 79"', "79", "symptom must be text"),
        ('evidence = "ran"', 'evidence = "ran"\nstops = "saving"', "unknown stops 'saving'"),
        ('evidence = "ran"', 'evidence = "ran"\ninstall = ["-e ."]', "install takes requirements"),
        ('"our wiki"]', "[" * 5000, "nested"),
    ],
    ids=lambda text: text[:20],
)
def test_a_fault_is_one_line_that_names_the_file(check, old, new, complaint):
    with pytest.raises(InputError, match=re.escape(complaint)) as caught:
        check(ENTRY.replace(old, new))
    assert "矩阵0.toml" in str(caught.value)
    assert "\n" not in str(caught.value)


def test_a_missing_file_is_bad_input(tmp_path):
    with pytest.raises(InputError, match="can't read"):
        preflight.check(matrix=tmp_path / "absent.toml")
