"""Keys as ms-swift's parser takes them. A config's keys become flags, so there too a name may be dashed or short."""

from __future__ import annotations

from preflight.job.formats.keys import unknown_keys
from preflight.job.formats.reading import Reading
from preflight.trainers.swift.keys import KEYS, TRANSFORMERS_KEYS


def respell(reading: Reading) -> None:
    for key in unknown_keys(KEYS, reading.config):
        name = _full_name(key.replace("-", "_"))
        # The command's value is kept where the config has the key in another spelling.
        is_replaced = name in reading.overrides and key not in reading.overrides
        for values in (reading.config, reading.train_args, reading.overrides):
            if name and key in values:
                value = values.pop(key)
                values.update({} if is_replaced else {name: value})


def _full_name(start: str) -> str:
    """Return the key that has this name, or the only one that starts with it, or else ""."""
    if not unknown_keys(KEYS, [start]):
        return start
    names = {row.name for row in TRANSFORMERS_KEYS if row.name.startswith(start)}
    return names.pop() if len(names) == 1 else ""
