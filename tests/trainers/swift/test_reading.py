"""ms-swift's commands and configs, as the jobs that they start."""

import pytest

import preflight
from preflight.job.formats.keys import unknown_keys
from preflight.trainers.swift import SPEC
from tests.setups import write_json
from tests.trainers.swift.conftest import ANSWER, CHAT, QUESTION, refusals

CONFIG = {"model": "Qwen/Qwen2.5-0.5B-Instruct", "dataset": "owner/chats", "lora_rank": 4}


def settings(report, wanted):
    return {name: getattr(report.job, name) for name in wanted}


@pytest.mark.parametrize("command", ["swift sft JOB", "swift pt JOB --tuner_type full", "swift rlhf JOB"])
def test_a_plain_job_is_go(swift, command):
    report = swift(command)
    assert (report.verdict, report.job.trainer) == ("go", "swift")


@pytest.mark.parametrize(
    ("command", "wanted"),
    [
        ("sft", {"objective": "sft", "method": "lora", "lora_rank": 8, "lora_dropout": 0.05, "batch_size": 1}),
        ("sft", {"dtype": "bf16", "mixed_precision": "bf16", "grad_accum": 16, "gradient_checkpointing": True}),
        ("sft --per_device_train_batch_size 3", {"grad_accum": 6, "eval_batch_size": None}),
        ("sft --torch_dtype float32", {"mixed_precision": "fp16"}),
        ("sft --torch_dtype float32 --fp16 false", {"mixed_precision": "no"}),
        ("sft --quant_method bnb --quant_bits 4", {"quant": "4bit", "double_quant": True, "kbit_upcast": False}),
        ("sft --quant_method bnb --quant_bits 4 --torch_dtype float16", {"compute_dtype": "fp32"}),
        ("sft --lora-rank 16 --lora_drop 0.1", {"lora_rank": 16, "lora_dropout": 0.1}),
        ("sft --target_modules q_proj v_proj", {"lora_targets": ("q_proj", "v_proj")}),
        ("sft --modules_to_save all-embedding lm_head", {"modules_to_save": ("embed_tokens", "lm_head")}),
        ("sft --split_dataset_ratio 0.1", {"eval_batch_size": 1}),
        ("sft --split_dataset_ratio 0.1 --save_strategy no", {"eval_batch_size": None}),
        ("sft --packing true --attn_impl flash_attn", {"seq_len": 32768, "attn": "flash_attention_2"}),
        ("sft --packing true --max_length 512 --packing_length 1024", {"seq_len": 1024}),
        ("sft --use_liger_kernel true", {"loss": "liger"}),
        ("sft --num_labels 3", {"objective": "classification"}),
        ("sft --task_type embedding", {"objective": "embedding"}),
        ("sft --task_type reranker", {"objective": "other"}),
        ("rlhf --use_liger_kernel true", {"objective": "dpo", "loss": "full"}),
        ("rlhf --rlhf_type gkd", {"objective": "distill"}),
        ("rlhf --rlhf_type rm", {"objective": "reward"}),
        ("rlhf --rlhf_type grpo", {"objective": "grpo", "grad_accum": 1}),
    ],
)
def test_settings_are_read_with_its_defaults(swift, command, wanted):
    assert settings(swift(f"swift {command} JOB"), wanted) == wanted


@pytest.mark.parametrize(
    ("release", "wanted"),
    [("3.2.0", {"grad_accum": 1, "eval_batch_size": 1}), ("3.6.0", {"grad_accum": 16, "eval_batch_size": None})],
)
def test_defaults_follow_the_release(swift, release, wanted):
    assert settings(swift("swift sft JOB", release), wanted) == wanted


@pytest.mark.parametrize(
    ("command", "spread"),
    [
        ("swift sft JOB", (4, None, True)),
        ("CUDA_VISIBLE_DEVICES=2 swift sft JOB", (1, None, False)),
        ("NPROC_PER_NODE=1 swift sft JOB", (4, None, True)),
        ("NPROC_PER_NODE=4 swift sft JOB", (4, "ddp", False)),
        ("NPROC_PER_NODE=4 python -m swift.cli.main sft JOB", (4, "ddp", False)),
        ("NPROC_PER_NODE=4 python -m swift.cli.sft JOB", (4, None, True)),
        ("torchrun --nproc_per_node 4 ms-swift/swift/cli/sft.py JOB", (4, "ddp", False)),
        ("NPROC_PER_NODE=4 swift sft JOB --deepspeed zero2", (4, "zero2", False)),
        ("NPROC_PER_NODE=4 swift sft JOB --fsdp fsdp2 --gradient_checkpointing true", (4, "fsdp", False)),
    ],
)
def test_processes_share_the_visible_cards(swift, command, spread):
    report = swift(command, cards=4)
    assert (report.job.trainer, report.job.gpus, report.job.strategy, report.job.device_map) == ("swift", *spread)
    assert [finding.id for finding in report.findings if finding.id.startswith(("trainer-set", "argument"))] == []


def test_a_preset_is_a_deepspeed_config(swift):
    report = swift("NPROC_PER_NODE=2 swift sft JOB --deepspeed zero3_offload", cards=2)
    assert (report.job.strategy, report.job.offload, report.job.origins["offload"].key) == (
        "zero3",
        "all",
        "--deepspeed",
    )
    assert report.job.deepspeed["zero_optimization"]["offload_param"]["device"] == "cpu"


def test_a_deepspeed_file_is_compared_with_its_defaults(swift):
    def mismatches(steps):
        config = {"zero_optimization": {"stage": 2}, "gradient_accumulation_steps": steps, "bf16": {"enabled": True}}
        report = swift("swift sft JOB --deepspeed ds.json", files={"ds.json": config})
        return [finding.message for finding in report.findings if "mismatch" in finding.id]

    assert mismatches(16) == []
    assert len(mismatches(1)) == 1


@pytest.mark.parametrize("how", [{"command": "swift sft job.json"}, {"config": "job.json"}])
def test_a_config_is_read_with_its_variables(swift, how):
    environment = {"NPROC_PER_NODE": 2, "CUDA_VISIBLE_DEVICES": "0,1", "MY_SERVICE": "hunter2"}
    report = swift(cards=4, files={"job.json": {**CONFIG, "ENV": environment}}, **how)
    assert (report.verdict, report.job.trainer, report.job.lora_rank, report.job.gpus) == ("go", "swift", 4, 2)
    assert "hunter2" not in str(report.to_dict())


def test_a_flag_replaces_a_key_of_another_spelling(swift):
    report = swift("swift sft job.json --lora_dropout 0.2", files={"job.json": {**CONFIG, "lora-drop": 0.1}})
    assert (report.job.lora_dropout, report.verdict) == (0.2, "go")


def test_a_start_that_several_keys_share_is_none_of_them(swift):
    report = swift("swift sft JOB --lora_ 4")
    assert (report.job.lora_rank, report.verdict == "go") == (8, False)


def test_files_are_found_from_the_command_s_folder(swift):
    report = swift("cd job && swift rlhf JOB --dataset a.jsonl", files={"job/a.jsonl": [CHAT]})
    assert ["no rejected_response" in refusal for refusal in refusals(report)] == [True]


def test_another_program_s_config_is_not_taken():
    assert not SPEC.is_its_config({"model": "gpt2", "dataset": "owner/chats", "epochs": 2})


def test_other_commands_don_t_hide_the_training(swift):
    script = "swift export --model a --to_cached_dataset true\nswift rollout --model a &\nswift sft JOB\nswift infer"
    assert swift(script).verdict == "go"


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("megatron sft JOB --micro_batch_size 2 --packing true", "Megatron-SWIFT"),
        ("swift sft JOB --tuner_type boft", "that way of tuning"),
        ("swift sft JOB --quant_method eetq --quant_bits 8", "that quantization"),
        ("swift sft JOB --device_map cpu", "that device map"),
        ("swift sft JOB --external_plugins mine.py", "plugins"),
        ("swift sft JOB --model Qwen/Qwen3-Embedding-0.6B", "the task that ms-swift may choose"),
    ],
)
def test_what_isn_t_modelled_is_not_go(swift, command, reason):
    report = swift(command, files={"mine.py": ""})
    assert report.verdict != "go"
    assert any(reason in gap["reason"] for gap in report["gaps"])


def test_megatron_has_its_own_defaults(swift):
    report = swift("megatron sft JOB --micro_batch_size 2 --packing true")
    assert (report.verdict, report.job.method, report.job.batch_size) == ("unknown", "full", 2)


def test_local_files_are_the_data_only_if_they_are_all_of_it(swift):
    files = {"a.jsonl": [CHAT]}
    assert swift("swift sft JOB --dataset a.jsonl#500", files=files).job.data == ("a.jsonl",)
    mixed = swift("swift sft JOB --dataset a.jsonl HF::owner/chats:en/zh#500")
    assert (mixed.job.data, mixed.verdict) == ((), "go")


@pytest.mark.parametrize(
    ("row", "images"),
    [
        (CHAT, None),
        ({**CHAT, "photo": "a.png"}, True),
        ({"messages": [{**QUESTION, "content": [{"type": "image_url"}]}, ANSWER]}, True),
    ],
)
def test_rows_show_their_images(swift, row, images):
    report = swift("""swift sft JOB --dataset a.jsonl --columns '{"photo": "images"}'""", files={"a.jsonl": [row]})
    assert report.job.images is images


@pytest.mark.parametrize(
    ("command", "cards", "advice"),
    [
        ("swift sft JOB --model Qwen/Qwen2.5-14B --max_length 512", 1, "--quant_method bnb --quant_bits 4"),
        ("swift sft JOB --model Qwen/Qwen2.5-7B --max_length 512 --train_type full", 1, "--train_type lora"),
        ("NPROC_PER_NODE=2 swift sft JOB --model Qwen/Qwen2.5-14B --max_length 512", 2, "--quant_bits 4"),
        ("NPROC_PER_NODE=8 swift sft JOB --model Qwen/Qwen2.5-7B --max_length 512 --train_type full", 8, "--deepspeed"),
    ],
)
def test_memory_advice_is_in_its_own_keys(swift, command, cards, advice):
    (fix,) = [found.fix for found in swift(command, "3.12.6", cards).findings if found.id == "out-of-memory"]
    assert advice in fix
    flags = [word.strip("`")[2:] for word in fix.split() if word.strip("`").startswith("--")]
    assert unknown_keys(SPEC.keys, flags) == []


def test_a_saved_report_gives_the_same_refusals(swift, tmp_path):
    report = swift("swift rlhf JOB --dataset a.jsonl --deepspeed zero2", cards=2, files={"a.jsonl": [CHAT]})
    (tmp_path / "a.jsonl").unlink()
    again = preflight.check(machine=write_json(tmp_path / "report.json", report.to_dict()))
    assert refusals(again) == refusals(report)
    assert len(refusals(report)) == 2


def test_the_prompt_gets_no_logits_unless_it_is_learnt(swift):
    rows = [{"messages": [{"role": "user", "content": "why " * 1500}, {"role": "assistant", "content": "so " * 9000}]}]
    command = "swift sft --model Qwen/Qwen2.5-0.5B-Instruct --dataset rows.jsonl --max_length 2048"

    def logits(more):
        report = swift(f"{command} --truncation_strategy right {more}", files={"rows.jsonl": rows})
        return report.memory.breakdown["logits"]

    assert logits("") < 0.3 * logits("--use_logits_to_keep false") == 0.3 * logits("--loss_scale all")


@pytest.mark.parametrize(("variable", "verdict"), [("", "no-go"), ("CELOSS_PARALLEL_SIZE=2048", "unknown")])
def test_a_loss_in_chunks_may_save_a_job_that_runs_out(swift, variable, verdict):
    flags = "--packing true --attn_impl flash_attn --max_length 32768 --per_device_train_batch_size 8"
    report = swift(f"{variable} swift sft JOB {flags}", packages={"flash-attn": "2.8.3"})
    assert (report.verdict, [reason.id for reason in report.reasons]) == (verdict, ["out-of-memory"])


def test_a_shortage_only_as_zero3_gathers_the_weights_is_no_error(swift):
    job = "--rlhf_type grpo --model Qwen/Qwen2.5-14B-Instruct --dataset owner/chats --reward_funcs format"
    flags = "--deepspeed zero3 --num_generations 8 --max_completion_length 16 --use_vllm true --vllm_mode server"
    report = swift(f"NPROC_PER_NODE=8 swift rlhf {job} {flags}", cards=8, packages={"vllm": "0.11.0"})
    (shortage,) = [finding for finding in report.findings if finding.id == "out-of-memory"]
    assert (shortage.severity, "never measured" in shortage.fails_if) == ("warning", True)
