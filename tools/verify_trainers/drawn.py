"""Mutations drawn from what the installed trainers declare. A kind says how one was made, and not whether it fails."""

from __future__ import annotations

import random
from typing import Any, Callable, Mapping, NamedTuple, Sequence

from tools.verify_trainers.mutations import Mutation, is_setting
from tools.verify_trainers.options import Option, Options, drawable
from tools.verify_trainers.rows import SHAPES

WRONG_VALUES: Mapping[str, Sequence[Any]] = {
    "bool": ("enabled", "on", 2),
    "int": (2.5, "auto", "1k", "4,"),
    "float": ("auto", "5%", "0,1", "1e-4,"),
}


class Pool(NamedTuple):
    """What one mutation is drawn from."""

    rng: random.Random
    base: Mutation
    own: Options
    registries: Mapping[str, Sequence[str]]
    foreign: Mapping[str, Options]  # by where they are from: task, release or trainer

    def pick(self, is_wanted: Callable[[Option], object], *, common: float = 0.0) -> tuple[str, Option]:
        """An option of this task. `common` is the chance that it is one that the base sets."""
        wanted = [(key, option) for key, option in drawable(self.own).items() if is_wanted(option)]
        in_base = [pair for pair in wanted if pair[0] in self.base]
        return self.rng.choice(in_base if in_base and self.rng.random() < common else wanted)


def misspelt(word: str, rng: random.Random) -> str:
    at = rng.randrange(len(word))
    slips = (
        word[:at] + word[at + 1 :],
        word[:at] + word[at] + word[at:],
        word[:at] + word[at + 1 : at + 2] + word[at] + word[at + 2 :],
        word[:-1] if word.endswith("s") else word + "s",
        word.replace("_", "-"),
        word.replace("_", "", 1),
        word.capitalize(),
    )
    return rng.choice([slip for slip in slips if slip and slip != word])


def is_simple(option: Option) -> bool:
    return bool(option.choices or option.default is not None or {"bool", "int"} & set(option.types))


def usual_value(option: Option, rng: random.Random) -> Any:
    if option.default is not None:
        return option.default
    return rng.choice(option.choices) if option.choices else True if "bool" in option.types else 2


def misspelt_key(pool: Pool) -> Mutation:
    if pool.rng.random() < 0.5:
        key = pool.rng.choice([key for key in pool.base if is_setting(key)])
        return {misspelt(key, pool.rng): pool.base[key], "_drop": [key]}
    key, option = pool.pick(is_simple)
    return {misspelt(key, pool.rng): usual_value(option, pool.rng)}


def key_of_another(source: str) -> Callable[[Pool], Mutation]:
    def draw(pool: Pool) -> Mutation:
        foreign = drawable(pool.foreign[source])
        keys = [key for key, option in foreign.items() if key not in pool.own and is_simple(option)]
        return {(key := pool.rng.choice(keys)): usual_value(foreign[key], pool.rng)} if keys else {}

    return draw


def wrong_type(pool: Pool) -> Mutation:
    key, option = pool.pick(lambda option: len(option.types) == 1 and option.types[0] in WRONG_VALUES, common=0.6)
    return {key: pool.rng.choice(WRONG_VALUES[option.types[0]])}


def outside_choices(pool: Pool) -> Mutation:
    key, option = pool.pick(lambda option: option.choices, common=0.3)
    choice = pool.rng.choice(option.choices)
    return {key: misspelt(choice, pool.rng) if isinstance(choice, str) and choice else 7}


def other_choice(pool: Pool) -> Mutation:
    key, option = pool.pick(lambda option: len(option.choices) > 1)
    return {key: pool.rng.choice([choice for choice in option.choices if choice != option.default])}


def flipped_switch(pool: Pool) -> Mutation:
    key, option = pool.pick(lambda option: option.types == ["bool"])
    return {key: not pool.base.get(key, option.default)}


def other_number(pool: Pool) -> Mutation:
    key, option = pool.pick(lambda option: option.types in (["int"], ["float"]) and (option.default or 0) > 0)
    value = pool.base.get(key, option.default)
    return {key: value * 2 if isinstance(value, int) else value / 2}


def registered_name(pool: Pool) -> Mutation:
    key = pool.rng.choice(list(pool.registries)) if pool.registries else None
    return {key: pool.rng.choice(pool.registries[key])} if key else {}


def misspelt_name(pool: Pool) -> Mutation:
    return {key: misspelt(name, pool.rng) for key, name in registered_name(pool).items()}


def other_data(pool: Pool) -> Mutation:
    return {"data/train.jsonl": f"@{pool.rng.choice(list(SHAPES))}.jsonl"}


def missing_key(pool: Pool) -> Mutation:
    # Without these a run is too long, or needs a GPU.
    needed = (
        "max_steps",
        "max_completion_length",
        "bf16",
        "fp16",
        "torch_dtype",
        "report_to",
        "check_model",
        "lora_mlp_kernel",
    )
    return {"_drop": [pool.rng.choice([key for key in pool.base if is_setting(key) and key not in needed])]}


# Each kind, with its weight. One that gives an empty mutation is drawn again.
KINDS: Mapping[str, tuple[Callable[[Pool], Mutation], int]] = {
    "misspelt-key": (misspelt_key, 4),
    "other-task-key": (key_of_another("task"), 1),
    "other-release-key": (key_of_another("release"), 3),
    "other-trainer-key": (key_of_another("trainer"), 2),
    "wrong-type": (wrong_type, 4),
    "outside-choices": (outside_choices, 4),
    "misspelt-name": (misspelt_name, 1),
    "other-data": (other_data, 4),
    "missing-key": (missing_key, 2),
    "registered-name": (registered_name, 1),
    "other-choice": (other_choice, 4),
    "flipped-switch": (flipped_switch, 6),
    "other-number": (other_number, 3),
}
