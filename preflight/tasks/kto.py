"""Kahneman-Tversky optimization: single answers, each marked good or bad."""

from __future__ import annotations

from preflight.tasks.spec import Task

SPEC = Task("KTO")
