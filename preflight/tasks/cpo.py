"""Contrastive preference optimization, and SimPO, which is one of its losses: pairs of answers, as for ORPO."""

from __future__ import annotations

from preflight.tasks import orpo

SPEC = orpo.SPEC._replace(title="SimPO or CPO", reported_as="other")
