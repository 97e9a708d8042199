"""Training a reward model, which gives each answer a score."""

from __future__ import annotations

from preflight.tasks.spec import Task

SPEC = Task("the training of a reward model")
