"""The jobs on which `preflight try` is scored. The first eight are a quick test of every trainer."""

from __future__ import annotations

from typing import Iterator, Mapping

from tools.measure_trainers.jobs import scripts
from tools.measure_trainers.jobs.commands import data, llamafactory, script, trl
from tools.measure_trainers.jobs.earlier import again, with_steps
from tools.measure_trainers.rows import TIMED_STEPS, Row

# After a job's id: "timed", "alone" (timed, and the trial's own seconds count), or "noise" (its weights are absent).
_SMOKE = """
    unsloth-sft-b00; axolotl-sft-e08; trl-dpo-b09; swift-sft-c15; lf-sft-c71; trl-kto-b32 noise; trl-reward-b53;
    lf-dpo-c61 noise
"""
_REST = """
    unsloth-sft-c11 timed; trl-grpo-b04; unsloth-vision-c54; moe; hybrid timed; trl-sft-b48 alone; whisper timed;
    vit timed; plain-loop timed; evaluated; axolotl-sft-c57 timed; swift-sft-c48 timed; lf-dpo-c29 timed;
    trl-sft-b28 timed; lf-sft-c07 timed; lf-vision-e04; swift-vision-c28; unsloth-sft-b55; axolotl-sft-b18;
    swift-dpo-c66; lf-reward-e03; trl-grpo-e00; unsloth-sft-c51 noise; swift-sft-c47 noise; axolotl-sft-b23;
    trl-dpo-e12 noise; lf-vision-b25; trl-reward-c42; lf-sft-b16 alone noise
"""
_LARGE_MODELS = ("qwen2.5-7b", "qwen2.5-vl-7b-instruct")


def _own() -> dict[str, Row]:
    lora = {"use_peft": True, "lora_target_modules": ["q_proj", "k_proj", "v_proj", "o_proj"]}
    each_step = {"eval_strategy": "steps", "eval_steps": 2, "save_strategy": "steps", "save_steps": 2}
    evaluated = {"cutoff_len": 512, "val_size": 0.25, "per_device_eval_batch_size": 4, "max_steps": 4, **each_step}
    picture = data("text", 1, image=[640, 480])
    jobs = {
        "moe": (trl("sft", "qwen3-moe-12-layers-32-experts", data("text", 2048), 2, max_length=1024, **lora), 7500),
        "hybrid": (trl("sft", "qwen3.5-0.8b", data("text", 1024), 2, max_length=512, **lora), 4000),
        "whisper": (script("trl", "speech", "whisper-small", data("text", 64), scripts.whisper(4, bf16=True)), 9000),
        "vit": (script("trl", "classification", "vit-base-patch16-224", picture, scripts.vit(32, bf16=True)), 5000),
        "plain-loop": (
            script("trl", "sft", "qwen2.5-0.5b", data("text", 1024), scripts.plain_loop(2, 512, TIMED_STEPS)),
            8000,
        ),
        "evaluated": (llamafactory("sft", "qwen2.5-0.5b", data("alpaca", 1024), 2, **evaluated), 6000),
    }
    return {name: {"id": name, **job, "need_mib": need} for name, (job, need) in jobs.items()}


def trial_jobs(runs: Mapping[str, Row]) -> Iterator[Row]:
    own = _own()
    for group, listed in (("smoke", _SMOKE), ("trial", _REST)):
        for name, *marks in map(str.split, listed.split(";")):
            job = {**(own[name] if name in own else again(runs[name])), "job": name, "set": group}
            is_timed = "timed" in marks or marks == ["alone"]
            if is_timed:
                job = {**with_steps(job, TIMED_STEPS), "alone": "steps"}
            share = 0.65 if job["model"] in _LARGE_MODELS else 0.9
            yield {
                **job,
                "id": f"{name}-try",
                "mode": "try",
                "need_mib": round(share * job["need_mib"]),
                **({"alone": "trial"} if "alone" in marks else {}),
                **({"weights": False} if "noise" in marks else {}),
            }
            if is_timed or name in own:
                yield {**job, "id": f"{name}-whole", "mode": "whole"}
