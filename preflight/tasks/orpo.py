"""Odds ratio preference optimization: pairs of answers, with no reference model."""

from __future__ import annotations

from preflight.tasks.spec import Task

SPEC = Task("ORPO")
