"""A whole check of an ms-swift command, in a folder of files written for one test."""

import json

import pytest

import preflight
from tests.rules.checking import HEALTHY
from tests.setups import RTX_4090, write_json

EXTRAS = {"datasets": "3.6.0", "trl": "0.26.2", "deepspeed": "0.18.9", "flash-attn": "2.8.3", "liger-kernel": "0.8.0"}
QUESTION, ANSWER = (
    {"role": "user", "content": "Name a colour."},
    {"role": "assistant", "content": "Red is one of them."},
)
CHAT = {"messages": [QUESTION, ANSWER]}
JOB = "--model Qwen/Qwen2.5-0.5B-Instruct --dataset owner/chats"


@pytest.fixture
def swift(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def check(command=None, release="4.6.0", cards=1, files=None, packages=None, **how):
        """The report. `JOB` in the command stands for a model and a dataset, and a list of rows is a file's lines."""
        for name, content in (files or {}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            lines = content if isinstance(content, list) else [content]
            text = content if isinstance(content, str) else "".join(json.dumps(line) + "\n" for line in lines)
            (tmp_path / name).write_text(text, encoding="utf-8")
        installed = {**HEALTHY["packages"], **EXTRAS, "ms-swift": release, **(packages or {})}
        machine = {**HEALTHY, "gpus": [RTX_4090] * cards, "packages": {k: v for k, v in installed.items() if v}}
        command = command and command.replace("JOB", JOB)
        return preflight.check(machine=write_json(tmp_path / "machine.json", machine), command=command, **how)

    return check


def refusals(report, severity="error"):
    """The findings of the trainer's own rules, each as its message and its fix."""
    own = [found for found in report.findings if found.id.startswith("trainer-") and "version" not in found.id]
    return [f"{found.message} {found.fix}" for found in own if found.severity == severity]
