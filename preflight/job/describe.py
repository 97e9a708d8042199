"""A job under the names of its flags."""

from __future__ import annotations

from typing import Any

from preflight.job.record import Job, Origin
from preflight.job.settings import DEVICE_MAP, SETTINGS, Setting


def setting_value(job: Job, setting: Setting) -> Any:
    """Return the value as the flag takes it."""
    if setting.name == "parallel":
        return DEVICE_MAP if job.device_map else job.strategy
    value = getattr(job, setting.name)
    return (",".join(value) or None) if isinstance(value, tuple) else value


def setting_origin(job: Job, setting: Setting) -> Origin:
    field = setting.name
    if field == "parallel":
        field = "device_map" if job.device_map else "strategy"
    return job.origins.get(field, Origin("assumed"))


def settings_in_effect(job: Job) -> list[Setting]:
    """Return the settings that this job uses. Full fine-tuning, for example, doesn't use LoRA's rank."""
    return [
        setting
        for setting in SETTINGS
        if setting_value(job, setting) is not None
        and job.method in (setting.methods or (job.method,))
        and job.quant in (setting.quants or (job.quant,))
    ]
