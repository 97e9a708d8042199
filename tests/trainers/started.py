"""Checks of a trainer's command, in a folder with its config and its files."""

import json

import yaml

import preflight
from tests.setups import RTX_4090, write_json

MODEL = "Qwen/Qwen2.5-0.5B-Instruct"
STACK = {
    "torch": "2.8.0+cu128",
    "transformers": "4.57.1",
    "peft": "0.18.1",
    "accelerate": "1.11.0",
    "bitsandbytes": "0.48.1",
    "trl": "0.24.0",
    "datasets": "4.0.0",
}
QUESTION = {"instruction": "Name a colour of the sky", "input": "", "output": "It is blue"}
PAIR = {"prompt": "Name a colour", "chosen": "Blue", "rejected": "Seven"}
MESSAGES = {"messages": [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}]}
CONVERSATION = {"conversations": [{"from": "human", "value": "Hello"}, {"from": "gpt", "value": "Hi"}]}


def lines(row, count=4):
    return (json.dumps(row) + "\n") * count


def check_in(folder, base, changes, files, *, command, packages, cards=1):
    """The report for the config `base` with these changes in YAML. With no command, only the config is given."""
    config = {key: value for key, value in {**base, **yaml.safe_load(f"{{{changes}}}")}.items() if value is not None}
    for name, text in {"job.yaml": yaml.safe_dump(config), **files}.items():
        if text is not None:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8")
    machine = {"os": "linux", "driver": "570.86", "gpus": [RTX_4090] * cards, "packages": {**STACK, **packages}}
    job = {"command": command} if command else {"config": "job.yaml"}
    return preflight.check(machine=write_json(folder / "machine.json", machine), **job)


def refusals(report):
    """The trainer's findings, each as its severity, its message and its fix."""
    return [f"{each.severity}: {each.message} {each.fix}" for each in report.findings if each.id.startswith("trainer-")]


def assert_refused(report, words):
    """With no words, nothing is refused. Else one finding has them."""
    found = refusals(report)
    assert [words in text for text in found] == [True] * bool(words), found
