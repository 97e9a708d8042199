"""The stored rows, and the files that a row describes."""

from __future__ import annotations

import csv
import io
import json
import random
from pathlib import Path
from typing import Any, Dict, Mapping

import yaml

Row = Dict[str, Any]

MEASUREMENTS = Path(__file__).resolve().parents[2] / "measurements"
ROWS = MEASUREMENTS / "trainer_settings.jsonl"
PACKAGE_LISTS = MEASUREMENTS / "trainer_settings_stacks.jsonl"
MODEL = "Qwen/Qwen2.5-0.5B-Instruct"
SHAPES: dict[str, Any] = yaml.safe_load(Path(__file__).with_name("data.yaml").read_bytes())
DATA_ROWS = 16
WORDS = ("red", "blue", "small", "old", "cat", "dog", "bird", "tree", "runs", "sees", "likes", "finds", "here", "today")


def read_rows(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_bytes().splitlines()] if path.exists() else []


def append_row(path: Path, row: Row) -> None:
    with path.open("a", encoding="utf-8") as file:
        print(json.dumps(row), file=file)


def package_lists() -> dict[str, dict[str, str]]:
    """Each stack's packages, as they were when its first row ran."""
    return {row["stack"]: row["packages"] for row in read_rows(PACKAGE_LISTS)}


def data_text(shape: Any, suffix: str) -> str:
    """A data file whose rows have this shape, in the format that the suffix names. It is the same on every call."""
    rng = random.Random(0)
    records = []
    for index in range(DATA_ROWS):
        text = json.dumps(shape).replace('"LABEL"', json.dumps(index % 2 == 0))
        for slot in ("PROMPT", "GOOD", "BAD"):
            text = text.replace(slot, " ".join(WORDS[int(rng.random() * len(WORDS))] for _ in range(8)))
        records.append(json.loads(text))
    if suffix == ".json":
        return json.dumps(records, indent=1)
    if suffix == ".csv":
        table = io.StringIO()
        csv.writer(table, lineterminator="\n").writerows([records[0], *(record.values() for record in records)])
        return table.getvalue()
    return "".join(json.dumps(record) + "\n" for record in records)


def lay_out(files: Mapping[str, Any], folder: Path) -> None:
    """Writes a row's files. Each is its content, or {"shared": "SHAPE.SUFFIX"} with a shape from data.yaml."""
    for name, content in files.items():
        if isinstance(content, dict):
            shared = Path(content["shared"])
            content = data_text(SHAPES[shared.stem], shared.suffix)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
