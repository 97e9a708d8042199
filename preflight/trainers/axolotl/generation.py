"""How axolotl's GRPO generates and scores. It hands the keys of its section `trl` to TRL's own trainer."""

from __future__ import annotations

from preflight.job.generation import Colocated
from preflight.job.record import Job, Origin
from preflight.trainers.generation import count, leaving_out, leaving_out_keys, sampling_of, with_length
from preflight.trainers.start import Start
from preflight.trainers.trl import generation as trl
from preflight.trainers.trl.releases import is_in

_FEATURES = {
    "its own trainer for generating ahead": "trl.async_prefetch trl.use_data_producer",
    "its own way of generating": "trl.rollout_func",
}


def generating(start: Start) -> Job:
    job = start.job
    if not is_in(start.machine, "GRPO", trl.MODELLED):
        return job
    job = with_length(start, job, "completion_len", "trl.max_completion_length", trl.usual_completion(start))
    if not start.has("trl.max_completion_length") and job.origins["completion_len"].kind != "flag":
        job = leaving_out(job, "completions without a limit", "trl.max_completion_length")
    if job.origins["seq_len"].kind != "flag":  # sequence_len cuts no prompt, so it is only a guess at their length
        job = job._replace(origins={**job.origins, "seq_len": Origin("assumed")})
    beta = start.number("trl.beta", start.number("rl_beta", trl.usual_beta(start)))
    uses_vllm, rows = start.is_on("trl.use_vllm"), count(start, "trl.generation_batch_size")
    is_colocated = uses_vllm and trl.is_colocated(start, start.word("trl.vllm_mode"))
    has_liger = start.is_on("trl.use_liger_loss")
    generation = trl.of_the_release(start, beta, uses_vllm=uses_vllm, has_liger=has_liger)._replace(
        rows=rows and rows // start.processes,
        pad_multiple=trl.pad_multiple(start, ""),
        sampling=sampling_of(start, "trl."),
        colocated=_colocated(start) if is_colocated else None,
        copies_adapters=start.at_least("trl", 0, 27),
        reference_dtype=trl.reference_dtype(start),
        reward_dtype="auto" if start.at_least("transformers", 5) else "fp32",
    )
    job = leaving_out_keys(start, job._replace(generation=generation), _FEATURES)
    return trl.with_gaps_of_the_release(start, job, "trl.entropy_coef trl.use_adaptive_entropy")


def _colocated(start: Start) -> Colocated:
    """Return vLLM's settings. They are passed on only where the config names this mode."""
    if not start.has("trl.vllm_mode"):
        return Colocated(0.3, "vllm.gpu_memory_utilization", "")
    return Colocated(
        start.number("vllm.gpu_memory_utilization", 0.9),
        "vllm.gpu_memory_utilization",
        "",
        ranks=count(start, "vllm.tensor_parallel_size") or 1,
        sleeps=start.is_on("trl.vllm_enable_sleep_mode"),
    )
