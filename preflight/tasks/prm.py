"""Training a process reward model, which marks each step of one answer as right or wrong."""

from __future__ import annotations

from preflight.tasks.spec import Task

SPEC = Task("the training of a process reward model", reported_as="reward")
