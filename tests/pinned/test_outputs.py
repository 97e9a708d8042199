"""Whole reports, compared with the files in outputs/.

After a change that is meant to alter them, run this file with `--update-pinned` and read the diff.
"""

from pathlib import Path

import pytest

from tests.pinned.cases import NAMES, output_of

OUTPUTS = Path(__file__).with_name("outputs")


@pytest.mark.parametrize("name", NAMES)
def test_the_report_is_as_pinned(name, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    output, pinned = output_of(name, Path()), OUTPUTS / f"{name}.txt"
    if request.config.getoption("--update-pinned"):
        pinned.write_text(output, encoding="utf-8")
    assert output == pinned.read_text(encoding="utf-8")


def test_every_pinned_file_has_a_case():
    assert {path.stem for path in OUTPUTS.iterdir()} == set(NAMES)
