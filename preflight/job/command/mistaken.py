"""Subcommands that people give a trainer's program, and that none of its releases has."""

from __future__ import annotations

from preflight.job.command.record import trainer_by_command

# A word outside these lists may be a real subcommand that doesn't train, such as `swift export`.
_SUPERVISED = "train finetune fine-tune fine_tune tune fit sft lora qlora"
_PRETRAINING = "pt pretrain"
_PREFERENCES = "dpo orpo cpo simpo kto rm reward"
_GENERATING = "grpo ppo rl rlhf"
_MEANT = {
    _SUPERVISED: ("train", "sft"),
    _PRETRAINING: ("pt", "train", "sft"),
    _PREFERENCES: ("rlhf", "train", "dpo"),
    _GENERATING: ("rlhf", "train", "grpo"),
}
_ALIKE = 0.75  # difflib's ratio for a slip of the hand


def meant_command(name: str) -> str | None:
    """Return the trainer's command that is nearest to a wrong one, or None if the name may be something else."""
    program, _, word = name.lower().partition(" ")
    own = [command.partition(" ")[2] for command in trainer_by_command() if command.startswith(f"{program} ")]
    if not (own and word):
        return None
    from difflib import get_close_matches

    slips = [one for one in own if sorted(one) == sorted(word)]
    by_meaning = [one for words, meant in _MEANT.items() if word in words.split() for one in meant if one in own]
    nearest = slips or by_meaning or get_close_matches(word[:60], own, n=1, cutoff=_ALIKE)
    return f"{program} {nearest[0]}" if nearest else None
