"""The task of a script, from its trainer's class and its model's."""

from __future__ import annotations

import ast
import re
from typing import Iterator, Sequence

from preflight.job.record import ScriptTrait
from preflight.job.script.libraries import OWN_CLASS
from preflight.job.script.settings import Settings
from preflight.job.script.values import Const, Instance, Symbol, text_of
from preflight.tasks import DEFAULT_TASK, OTHER_TASK, task_named, task_of_model_class
from preflight.tasks.spec import MOST_LABELS
from preflight.trainers import PLAIN_TRAINER, all_trainers, trainer_named, trainer_of_package

_SPEECH_MODELS = ("WhisperForConditional", "Speech")  # they have a text decoder's head, and take only sound
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


def read_task(settings: Settings, model: Instance | None, trainer: Instance | None) -> None:
    """Decide the task by the trainer's class, or where that is for any task, by the model's head."""
    loader = Symbol(model.base if model else "")
    head = model.fields.get("auto_model") if model else None
    loader = head if isinstance(head, Symbol) else loader
    by_head = OTHER_TASK if loader.name.startswith(_SPEECH_MODELS) else task_of_model_class(loader.name)
    # A class with no head in its name has none, unless the model's own code adds one, as ChatGLM's does.
    chooses_head = trainer_of_package(loader.package) not in (None, PLAIN_TRAINER)
    if model and by_head is None and not chooses_head and settings.value("trust_remote_code") is False:
        by_head = OTHER_TASK
    if model and chooses_head and "num_labels" in model.fields:
        by_head = task_of_model_class("ForSequenceClassification")
    if by_head and by_head != DEFAULT_TASK:
        settings.put("objective", by_head, loader.name)
    labels = model.fields.get("num_labels") if model else None
    if isinstance(labels, Const) and type(labels.value) is int and 1 <= labels.value <= MOST_LABELS:
        settings.put("labels", labels.value, "num_labels", labels)
    if trainer:
        _by_trainer(settings, trainer)


def classifier_traits(settings: Settings, nodes: Sequence[ast.AST]) -> Iterator[ScriptTrait]:
    """Yield what any line of a classifier's script does: truncate the texts, or give a config its pad_token_id."""
    if not task_named(settings.value("objective") or DEFAULT_TASK).labels:
        return
    if any(map(_truncates, nodes)):
        yield "cuts-texts"
    if any(map(_sets_pad_id, nodes)):
        yield "sets-pad-id"


def _truncates(node: ast.AST) -> bool:
    return isinstance(node, ast.keyword) and node.arg == "truncation" and getattr(node.value, "value", None) is True


def _sets_pad_id(node: ast.AST) -> bool:
    if isinstance(node, ast.Attribute):
        owner = getattr(node.value, "attr", getattr(node.value, "id", ""))
        return node.attr == "pad_token_id" and isinstance(node.ctx, ast.Store) and "tok" not in owner
    return (node.arg if isinstance(node, ast.keyword) else getattr(node, "value", None)) == "pad_token_id"


def _by_trainer(settings: Settings, trainer: Instance) -> None:
    base = Symbol(trainer.base)
    owner = trainer_of_package(base.package)
    task = trainer_named(owner).classes.get(base.name, OTHER_TASK) if owner else None
    name = base.name
    if task is None or owner == PLAIN_TRAINER:
        name = text_of(trainer.fields.get(OWN_CLASS)) or base.name
        task = _task_in_name(name) or task
    if task and task != DEFAULT_TASK:
        settings.put("objective", task, f"{name}()")


def _task_in_name(class_name: str) -> str | None:
    """Return the task of the known class that this one is named after, as `MyDPOTrainer` is."""
    words = _WORD.findall(class_name)
    known = {name[: -len("Trainer")]: task for _, spec in all_trainers() for name, task in spec.classes.items()}
    return next((known[word] for word in words if word in known), None)
