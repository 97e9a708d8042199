"""What LLaMA-Factory's converters stop at, or drop, in a dataset's rows.

Where an entry has `columns` or `tags`, each one that it leaves out is off, and doesn't have its default.
"""

from __future__ import annotations

import json
from typing import Any, Iterator, Mapping, NamedTuple

from preflight.job.formats.columns import Sample, listed
from preflight.job.invocation import Refusal

Row = Mapping[str, Any]

_DEFAULT_COLUMNS = {"prompt": "instruction", "query": "input", "response": "output", "messages": "conversations"}
_DEFAULT_TAGS = {
    "role_tag": "from",
    "content_tag": "value",
    "user_tag": "human",
    "assistant_tag": "gpt",
    "system_tag": "system",
    "observation_tag": "observation",
    "function_tag": "function_call",
}
# The usual names of each part's column, for a fix.
_USUAL_COLUMNS = {
    "prompt": ("instruction", "prompt", "question", "query", "problem", "text", "content", "input"),
    "query": ("input", "context"),
    "response": ("output", "response", "answer", "completion", "solution", "target"),
    "messages": ("conversations", "messages", "conversation"),
    "chosen": ("chosen",),
    "rejected": ("rejected",),
    "kto_tag": ("kto_tag", "label"),
}
_MEDIA = ("images", "videos", "audios")


class Dataset(NamedTuple):
    place: str  # of its entry
    entry: Mapping[str, Any]
    stage: str
    needs_answers: bool

    @property
    def formatting(self) -> str:
        return str(self.entry.get("formatting", "alpaca"))

    @property
    def is_chat(self) -> bool:
        return self.formatting != "alpaca"

    @property
    def is_ranking(self) -> bool:
        return bool(self.entry.get("ranking"))

    def column(self, part: str) -> str | None:
        return self._named("columns", _DEFAULT_COLUMNS, part)

    def tag(self, name: str) -> str | None:
        return self._named("tags", _DEFAULT_TAGS, name)

    def _named(self, section: str, defaults: Mapping[str, str], name: str) -> str | None:
        names = self.entry.get(section, defaults)
        return str(names[name]) if isinstance(names, dict) and names.get(name) else None

    def needed_parts(self, *, is_chat: bool) -> list[str]:
        """Return the parts without which every row fails, or is dropped."""
        has_response = self.needs_answers and self.stage != "pt" and not (is_chat or self.is_ranking)
        return [
            *["messages"] * is_chat,
            *["response"] * has_response,
            *["chosen", "rejected"] * self.is_ranking,
            *["kto_tag"] * (self.stage == "kto"),
        ]

    @property
    def read_columns(self) -> list[str]:
        parts = [] if self.is_chat else ["prompt", "query", "history", "system"]
        parts += [*self.needed_parts(is_chat=self.is_chat), *_MEDIA, "kto_tag"]
        if self.formatting != "openai":
            parts.append("tools")
        if not (self.is_chat or self.is_ranking):
            parts.append("response")
        return list(filter(None, map(self.column, parts)))


def conversion_refusals(dataset: Dataset, sample: Sample | None) -> Iterator[Refusal]:
    """Yield what is wrong, the most basic thing first. `sample` is None where the rows are not here."""
    if sample and (absent := sample.lacking(dataset.read_columns)):
        message = f"For {dataset.place}, LLaMA-Factory reads {sample.lack_of(absent)}"
        yield Refusal("dataset", message, _mapping_fix(dataset, sample))
    elif unmapped := [part for part in dataset.needed_parts(is_chat=dataset.is_chat) if not dataset.column(part)]:
        message = f"Stage {dataset.stage} needs a column for {' and '.join(unmapped)}, and {dataset.place} names none."
        yield Refusal("dataset", message, _mapping_fix(dataset, sample), since=(0, 8))
    elif sample and sample.has_typed_rows:
        yield from _of_values(dataset, sample)
        if dataset.is_chat:
            yield from _of_turns(dataset, sample)
    if not dataset.is_chat and not any(map(dataset.column, ("prompt", "query"))):
        message = f"No prompt is among the columns of {dataset.place}, so every prompt would be empty."
        yield Refusal("ignored", message, _mapping_fix(dataset, sample), fails_if="the prompts matter")


def _mapping_fix(dataset: Dataset, sample: Sample | None) -> str:
    columns = sample.columns if sample else []
    is_chat = any(name in columns for name in _USUAL_COLUMNS["messages"]) or (dataset.is_chat and not columns)
    parts = ([] if is_chat else ["prompt", "query"]) + dataset.needed_parts(is_chat=is_chat)
    given = dataset.entry.get("columns")
    mapping = {part: name for part, name in given.items() if name in columns} if isinstance(given, dict) else {}
    for part in parts:
        found = next((name for name in _USUAL_COLUMNS[part] if name in columns and name not in mapping.values()), None)
        if found or part != "query":
            mapping.setdefault(part, found or "COLUMN")
    keys: dict[str, Any] = {"columns": mapping}
    if is_chat != dataset.is_chat:
        keys = {"formatting": "sharegpt" if is_chat else "alpaca", **keys}
    if is_chat and sample and "tags" not in dataset.entry:
        tags = _tags_for(_turns(sample, mapping["messages"]))
        keys.update({} if tags.items() <= _DEFAULT_TAGS.items() else {"tags": tags})
    return _set(dataset, keys)


def _set(dataset: Dataset, keys: Mapping[str, Any]) -> str:
    return f"Set `{json.dumps(keys, ensure_ascii=False)[1:-1]}` in {dataset.place}."


def _of_values(dataset: Dataset, sample: Sample) -> Iterator[Refusal]:
    answer = (dict, "one message") if dataset.is_chat else (str, "text")
    kinds: dict[str, tuple[type, str]] = {"kto_tag": (bool, "true or false"), "messages": (list, "a list of messages")}
    for part in dataset.needed_parts(is_chat=dataset.is_chat):
        column, (kind, words) = str(dataset.column(part)), kinds.get(part, answer)
        if column in sample.columns and not any(isinstance(row.get(column), kind) for row in sample.rows):
            message = f"The column {column} of {sample.name} must hold {words}, so LLaMA-Factory finds no valid row."
            yield Refusal("dataset", message, f"Convert that column, or change {dataset.place}.", since=(0, 8))
    label = dataset.column("kto_tag")
    if dataset.stage == "sft" and label and all(isinstance(row.get(label), bool) for row in sample.rows):
        message = f"Stage sft drops every row that has a kto_tag, and {dataset.place} names one."
        yield Refusal("dataset", message, "Set the stage to kto, or delete that column from the entry.", since=(0, 8))


def _turns(sample: Sample, column: object) -> list[Row]:
    chats = (row.get(str(column)) for row in sample.rows)
    return [turn for chat in chats if isinstance(chat, list) for turn in chat if isinstance(turn, dict)]


def _tags_for(turns: list[Row]) -> dict[str, str]:
    """Return the tags that suit these messages, where they are spelled in a usual way."""
    keys = {key for turn in turns for key in turn}
    role, content = ("role" if "role" in keys else "from"), ("content" if "content" in keys else "value")
    roles = {str(turn.get(role)) for turn in turns}
    return {
        "role_tag": role,
        "content_tag": content,
        "user_tag": "user" if "user" in roles else "human",
        "assistant_tag": "gpt" if "gpt" in roles or roles == {"human"} else "assistant",
        "system_tag": "system",
    }


def _of_turns(dataset: Dataset, sample: Sample) -> Iterator[Refusal]:
    column = dataset.column("messages")
    turns = _turns(sample, column)
    if not turns:
        return
    tags = _tags_for(turns)
    fix = _set(dataset, {"tags": tags})
    keys = list(dict.fromkeys(key for turn in turns for key in turn))
    if absent := [name for name in ("role_tag", "content_tag") if dataset.tag(name) not in keys]:
        wanted = f"{dataset.tag(absent[0])!r}, its {absent[0]}" if dataset.tag(absent[0]) else f"the {absent[0]}, unset"
        message = f"LLaMA-Factory looks in each message for {wanted}, and those of {sample.name} have {listed(keys)}."
        yield Refusal("dataset", message, fix)
    elif dataset.formatting == "sharegpt" and not any(_is_kept(dataset, row.get(str(column))) for row in sample.rows):
        ending = "a question" if dataset.is_ranking else "an answer"
        roles = listed(turn.get(str(dataset.tag("role_tag"))) for turn in turns)
        message = (
            f"LLaMA-Factory would drop the rows of {sample.name}. The roles must be {dataset.tag('user_tag')} and "
            f"{dataset.tag('assistant_tag')} in turn, and end with {ending}; the rows have {roles}."
        )
        has_those_tags = all(dataset.tag(name) == value for name, value in tags.items())
        yield Refusal("dataset", message, "Correct the order of the messages." if has_those_tags else fix)


def _is_kept(dataset: Dataset, chat: object) -> bool:
    if not isinstance(chat, list) or not all(isinstance(turn, dict) for turn in chat):
        return False
    roles = [str(turn.get(dataset.tag("role_tag"))) for turn in chat]
    if roles[:1] == [dataset.tag("system_tag")]:
        del roles[0]
    taken = (("user_tag", "observation_tag"), ("assistant_tag", "function_tag"))
    is_in_turn = all(role in map(dataset.tag, taken[number % 2]) for number, role in enumerate(roles))
    return bool(roles) and is_in_turn and len(roles) % 2 == dataset.is_ranking
