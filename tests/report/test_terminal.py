import re

import click
import pytest

import preflight
from preflight.base.findings import Finding
from preflight.base.verdict import Reason
from preflight.report.problems import finding_lines
from preflight.report.terminal import report_text
from preflight.report.text import Console
from tests.setups import BROKEN, LAPTOP, NO_GPU, RTX_2080_TI, WORKING


def bar_of(text):
    return re.search(r"^ +([#=%+o~:.|]{20,})", text, re.MULTILINE).group(1)


@pytest.mark.parametrize(("machine", "verdict"), [(WORKING, "GO"), (BROKEN, "NO-GO"), (NO_GPU, "UNKNOWN")])
def test_the_verdict_comes_first_and_all_fits_one_screen(check, machine, verdict):
    text = str(check(machine))
    lines = text.splitlines()
    assert lines[0].split()[0] == verdict
    assert len(lines) < 24
    assert max(map(len, lines)) < 80
    assert text.isascii()


def test_loading_and_training_are_separate_answers(check):
    text = str(check(batch_size=64, seq_len=2048))
    assert "Will it load?  yes" in text
    assert "Will it train? no: needs" in text


def test_an_error_in_training_leaves_loading_a_yes(check):
    text = str(check(lora_targets="q_proj"))
    assert "Will it load?  yes" in text
    assert "Will it train? no: 1 error below" in text


def test_an_error_in_loading_answers_no_twice(check):
    text = str(check({**WORKING, "driver": "418.67"}))
    assert "Will it load?  no: 1 error below" in text
    assert "Will it train? no: 1 error below" in text


@pytest.mark.parametrize("machine", [WORKING, BROKEN])
def test_the_bar_is_to_scale(check, machine):
    report = check(machine)
    bar = bar_of(str(report))
    used = len(bar.replace(".", "").replace("|", ""))
    assert used / bar.index("|") == pytest.approx(report.memory.required_mib / report.memory.available_mib, rel=0.05)


def test_a_card_with_nothing_free_still_gets_a_bar(check):
    assert bar_of(str(check({**WORKING, "gpus": [{**RTX_2080_TI, "free_mib": 0}]}))).startswith("|")


def test_with_no_gpu_it_names_the_need_and_the_cards(check):
    text = str(check(NO_GPU))
    assert re.search(r"needs [\d.]+ GiB on a GPU", text)
    assert re.search("Fits on .*RTX 3060", text)


def test_a_plan_prints_the_set_that_it_used(check):
    report = check(LAPTOP, assume_gpu="RTX 3060")
    assert "RTX 3060 (assumed)" in str(report)
    assert f"transformers {report.planned_with['transformers']}" in str(report)


def test_only_what_was_not_given_is_shown_as_assumed(check):
    assumed = str(check(batch_size=2)).partition("Assumed")[2]
    assert "512 tokens" in assumed
    assert "batch" not in assumed


def test_what_passed_is_shown_only_when_verbose(check):
    report = check(batch_size=2)
    verbose = report_text(report, Console(verbose=True))
    assert "Passed" not in str(report)
    assert report.passed[0].title in verbose
    assert "--batch-size 2 (given)" in verbose


def test_colour_changes_nothing_else(check):
    report = check(BROKEN)
    coloured = report_text(report, Console(colour=True))
    assert coloured != str(report)
    assert click.unstyle(coloured) == str(report)


def test_a_command_is_never_wrapped():
    command = "pip install " + " ".join(f"package{number}==1.0" for number in range(12))
    lines = finding_lines([Finding("some-id", "error", "Broken. " * 30, command)], Console(width=50))
    assert lines[-1].split(None, 1) == ["fix", command]
    assert max(map(len, lines[:-1])) < 50


def test_wide_characters_take_two_cells():
    assert Console(width=20).wrap("模型模型模型 模型模型", indent=0) == ["模型模型模型", "模型模型"]


def test_users_text_cannot_steer_the_terminal(check):
    report = check()
    model = report.model._replace(name="evil\x1b[2J\r\u202e")
    findings = (Finding("some-id", "warning", "a\x1b]0;title\x07", "pip install \x9b1m"),)
    reasons = (Reason("unknown-key", "b\x1b[2J", "c\x9b1m"),)
    report = preflight.Report(**{**vars(report), "model": model, "findings": findings, "reasons": reasons})
    text = report_text(report, Console(verbose=True))
    assert text.replace("\n", "").isprintable()
    assert r"evil\x1b[2J" in text
