"""Any task that preflight has no name for."""

from __future__ import annotations

from preflight.tasks.spec import Task

SPEC = Task("this task")
