"""A script that only hands its arguments to a trainer, and so is that trainer's command."""

from __future__ import annotations

import ast
import os

from preflight.base.files import read_small_file
from preflight.job.command.names import CONFIG_SUFFIXES
from preflight.job.command.options import read_arguments
from preflight.job.command.record import Launch
from preflight.job.formats.documents import read_document
from preflight.trainers import all_trainers
from preflight.trainers.spec import Trainer

_MOST_BYTES = 2**14
_PLAIN_NODES = (
    *(ast.Module, ast.FunctionDef, ast.arguments, ast.arg, ast.Expr, ast.Call, ast.Name, ast.Load, ast.Constant),
    *(ast.If, ast.Compare, ast.Eq, ast.ImportFrom, ast.alias),
)


def as_trainer_command(launch: Launch, *, is_elsewhere: bool) -> Launch:
    """Return the launch of the trainer that the script starts, or else the launch as it is.

    On another machine the script may be absent. It is then told by its usual path and by its arguments.
    """
    if not launch.script or launch.is_module:
        return launch
    path = launch.path(launch.script)
    is_here = os.path.isfile(path)
    called = _only_call(path) if is_here else ""
    if not called and (is_here or not is_elsewhere):
        return launch
    for _, spec in all_trainers():
        entry = spec.entry_script
        if entry and (called in entry.functions if is_here else _is_its_script(launch, spec, entry.path)):
            return launch._replace(command=entry.command, script="", is_module=True)
    return launch


def _only_call(path: str) -> str:
    """Return the full name of the one function that the script imports, if it only calls that without arguments."""
    if os.path.getsize(path) > _MOST_BYTES:
        return ""
    try:
        nodes = list(ast.walk(ast.parse(read_small_file(path))))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ""  # the script's reader reports it
    imported = [
        f"{node.module}.{name.name}" for node in nodes if isinstance(node, ast.ImportFrom) for name in node.names
    ]
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    is_plain = all(isinstance(node, _PLAIN_NODES) for node in nodes) and not any(call.args for call in calls)
    return imported[0] if is_plain and calls and len(imported) == 1 else ""


def _is_its_script(launch: Launch, spec: Trainer, usual_path: str) -> bool:
    if not launch.script.replace("\\", "/").endswith(usual_path):
        return False
    configs = [launch.path(word) for word in launch.words[:1] if word.lower().endswith(CONFIG_SUFFIXES)]
    if configs and os.path.isfile(configs[0]):
        return spec.is_its_config(read_document(configs[0]))
    return spec.is_its_config(read_arguments(launch.words).values)
