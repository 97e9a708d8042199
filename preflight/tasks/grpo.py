"""Group relative policy optimization: the model generates answers, and learns from their rewards."""

from __future__ import annotations

from preflight.tasks.spec import Task

SPEC = Task("GRPO")
