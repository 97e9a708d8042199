"""What ms-swift refuses. Each case has a job that is refused, and the least change with which it is not."""

import pytest

from tests.trainers.swift.conftest import ANSWER, CHAT, QUESTION, refusals

GRPO = "rlhf --rlhf_type grpo --reward_funcs format --per_device_train_batch_size 8"
TINY = {
    "model_type": "qwen2",
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "intermediate_size": 128,
    "vocab_size": 512,
    "num_attention_heads": 4,
}
FLASH = "--attn_impl flash_attn"


@pytest.mark.parametrize(
    ("words", "said", "change"),
    [
        ("sft --fp16 true", "turns bf16 on too", "--torch_dtype float16"),
        ("sft --torch_dtype float32 --bf16 true", "turns fp16 on too", "--fp16 false"),
        ("sft --packing true", "needs flash attention", FLASH),
        ("sft --padding_free true --attn_impl sdpa", "needs flash attention", FLASH),
        (f"sft --packing true {FLASH} --lazy_tokenize true", "can't be used with --packing", "--lazy_tokenize false"),
        ("sft --streaming true", "needs max_steps", "--max_steps 10"),
        ("pt --truncation_strategy split --use_chat_template true", "only for pre-training", "--use_chat_template 0"),
        ("sft --quant_method bnb", "needs quant_bits", "--quant_bits 8"),
        ("sft --quant_bits 4", "does nothing without", "--quant_method bnb"),
        ("sft --task_type seq_cls", "number of classes", "--num_labels 2"),
        ("sft --lisa_activated_layers 2", "needs full", "--tuner_type full"),
        ("sft --tuner_type longlora", "only for Llama", "--model meta-llama/Llama-2-7b-hf"),
        ("sft --lora_rank 0", "1 or more", "--tuner_type full"),
        ("sft --vit_lr 1e-5", "vision tower", "--optimizer default"),
        ("sft --tuner_type full --freeze_parameters_ratio 1", "every parameter", "--trainable_parameters lm_head"),
        ("sft --warmup_ratio 0.1 --warmup_steps 5", "together with", "--warmup_steps 0"),
        ("sft --split_dataset_ratio 10", "share that is kept", "--split_dataset_ratio 0.1"),
        ("sft --load_best_model_at_end true", "needs evaluation", "--split_dataset_ratio 0.1"),
        ("sft --split_dataset_ratio 0.1 --save_strategy best", "copies it", "--eval_strategy steps"),
        ("sft --val_dataset a/b --metric_for_best_model accuracy", "'accuracy'", "--metric_for_best_model token_acc"),
        ("sft --rope_scaling yarn", "length to scale to", "--max_model_len 65536"),
        ("sft --dataset a/b c/d --interleave_prob 0.5 0.2", "add up to 1", "--interleave_prob 0.8 0.2"),
        ("sft --attn_impl fa2", "'fa2'", FLASH),
        ("sft --deepspeed zero2-offload", "Did you mean zero2_offload?", "--deepspeed zero2"),
        ("sft --fsdp full_shard", "takes a preset", "--fsdp fsdp2"),
        ("sft --init_weights pisa", "Did you mean pissa?", "--init_weights pissa_niter_4"),
        ("sft --loss_type infonce", "language model", "--task_type embedding"),
        ("sft --target_modules q_proj,v_proj", "`--target_modules q_proj v_proj`", "--target_modules q_proj v_proj"),
        ("sft --columns a=query", "must be JSON", """--columns '{"a": "query"}'"""),
        ("sft --dataset a/b#half", "no count of rows", "--dataset a/b#5"),
        ("sft --dataset a.jsonl,b.jsonl", "as one name", "--dataset a/b c/d"),
        ("sft --system machine.txt", "not there", "--system 'Be brief.'"),
        ("sft --sequence_parallel_size 2", "number of processes", "--sequence_parallel_size 1"),
        ("sft --tuner_backend unsloth", "needs unsloth", "--tuner_backend peft"),
        ("sft --model Qwen/Qwen2.5-VL-3B-Instruct", "needs qwen-vl-utils", "--model Qwen/Qwen2.5-3B"),
        ("rlhf --ref_model a/b", "their own base", "--tuner_type full"),
        ("rlhf --loss_type sigmiod", "Did you mean sigmoid?", "--loss_type sigmoid sft"),
        ("rlhf --loss_type sigmoid sft --loss_weights 1", "1 values for 2", "--loss_weights 1 1"),
        (f"rlhf --rlhf_type orpo --packing true {FLASH}", "doesn't support", "--rlhf_type dpo"),
        (
            "rlhf --rlhf_type kto --gradient_accumulation_steps 1",
            "more than one row",
            "--per_device_train_batch_size 2",
        ),
        ("rlhf --rlhf_type kto", "no default", "--gradient_accumulation_steps 2"),
        ("sft --eval_on_start true", "rows to evaluate", "--val_dataset a/b"),
        ("rlhf --rlhf_type ppo", "needs a reward model", "--reward_model a/b"),
        ("rlhf --rlhf_type gkd --teacher_model_server localhost", "gkd_logits_topk", "--gkd_logits_topk 8"),
        ("rlhf --rlhf_type gkd --teacher_model a/b --seq_kd true", "doesn't support", "--seq_kd false"),
        (f"{GRPO} --num_generations 1", "2 or more", "--num_generations 2"),
        (f"{GRPO} --num_generations 3", "`--num_generations 2`", "--gradient_accumulation_steps 3"),
        (f"{GRPO} --generation_batch_size 12", "not a multiple", "--generation_batch_size 16"),
        (f"{GRPO} --generation_batch_size 8 --steps_per_generation 2", "makes it 16", "--steps_per_generation 1"),
        (f"{GRPO} --split_dataset_ratio 0.1", "evaluation batch", "--num_generations_eval 1"),
        (f"{GRPO} --reward_weights 1 2", "2 values for 1", "--reward_model a/b"),
        (f"{GRPO} --reward_funcs soft_overlong", "soft_cache_length", "--soft_cache_length 64"),
        (f"{GRPO} --reward_funcs accuracy", "needs math-verify", "--reward_funcs format"),
        (f"{GRPO} --truncation_strategy right", "only left or delete", "--truncation_strategy delete"),
        (f"{GRPO} --use_liger_kernel true --log_entropy true", "Liger's GRPO loss", "--log_entropy false"),
        (f"{GRPO} --teacher_model a/b --loss_type real", "teacher and rewards", "--loss_type dapo"),
        (f"{GRPO} --use_vllm true", "needs vllm_mode", "--vllm_mode colocate"),
        (f"{GRPO} --vllm_mode colocate", "needs use_vllm", "--use_vllm true"),
        (f"{GRPO} --use_vllm true --vllm_mode server", "address", "--vllm_server_host localhost"),
    ],
)
def test_a_setting_is_refused_until_it_is_changed(swift, words, said, change):
    action, _, flags = words.partition(" ")
    command, how = f"swift {action} JOB {flags}", {"packages": {"vllm": "0.11.0"}, "files": {"machines.txt": ""}}
    (refusal,) = refusals(swift(command, **how))
    assert said in refusal
    assert refusals(swift(f"{command} {change}", **how)) == []


@pytest.mark.parametrize(
    ("words", "refuses", "takes"),
    [
        ("sft --packing true", "3.4.1", "3.4.0"),
        ("sft --fp16 true", "3.3.1", "3.3.0"),
        ("sft --fsdp fsdp2", "3.11.3", "3.12.0"),
        ("sft --warmup_ratio 0.1 --warmup_steps 5", "4.5.0", "4.4.2"),
        ("rlhf --rlhf_type grpo --per_device_train_batch_size 8", "4.3.2", "4.4.0"),
        ("rlhf --rlhf_type gkd", "4.0.4", "4.1.0"),
    ],
)
def test_a_rule_keeps_to_its_releases(swift, words, refuses, takes):
    assert [len(refusals(swift(f"swift {words} JOB", release))) for release in (refuses, takes)] == [1, 0]


def test_release_2_is_a_gap_with_none_of_these_rules(swift):
    report = swift("swift sft JOB --streaming true", "2.6.1")
    assert "max_steps" not in " ".join(refusals(report))
    assert any("before 3.0" in gap["reason"] for gap in report["gaps"])


def test_a_command_needs_a_model_and_a_dataset_and_a_config_alone_doesn_t(swift):
    assert len(refusals(swift("swift sft --lora_rank 4"))) == 2
    assert refusals(swift(config="job.json", files={"job.json": {"model": "gpt2", "tuner_type": "lora"}})) == []


@pytest.mark.parametrize(
    ("line", "release", "count"),
    [
        ("resume_from_checkpoint: null", "4.6.0", 1),
        ("run_name: null", "4.6.0", 0),
        ("interleave_prob: [1.0]", "4.5.3", 1),
        ("interleave_prob: ['1.0']", "4.5.3", 0),
        ("interleave_prob: [1.0]", "4.6.0", 0),
    ],
)
def test_a_config_s_values_become_words(swift, line, release, count):
    files = {"job.yaml": f"model: gpt2\ndataset: a/b\n{line}\n"}
    assert len(refusals(swift("swift sft job.yaml", release, files=files))) == count


def test_an_older_release_ignores_a_flag_that_its_config_has(swift):
    files = {"job.yaml": "model: gpt2\ndataset: a/b\nlora_rank: 4\n"}
    (refusal,) = refusals(swift("swift sft --config job.yaml --lora_rank 16", "3.12.6", files=files))
    assert "Change lora_rank in job.yaml" in refusal
    assert refusals(swift("swift sft job.yaml --lora_rank 16")) == []


@pytest.mark.parametrize(
    ("before", "flags", "is_refused"),
    [
        ("", "--deepspeed zero2", True),
        ("", "--use_liger_kernel true", True),
        ("NPROC_PER_NODE=2", "--fsdp fsdp2", True),
        ("NPROC_PER_NODE=3", "", True),
        ("NPROC_PER_NODE=2", "", False),
        ("NPROC_PER_NODE=2 CUDA_VISIBLE_DEVICES=0,1", "--deepspeed zero2", False),
        ("NPROC_PER_NODE=2 SWIFT_SINGLE_DEVICE_MODE=1", "--deepspeed zero2", False),
        ("NPROC_PER_NODE=$NOBODY_SET", "--deepspeed zero2", False),
        ("NNODES=$NOBODY_SET", "--deepspeed zero2", False),
        ("CUDA_VISIBLE_DEVICES=$NOBODY_SET", "--deepspeed zero2", False),
    ],
)
def test_four_cards_must_suit_the_processes(swift, before, flags, is_refused):
    found = refusals(swift(f"{before} swift sft JOB {flags}", cards=4))
    assert ["`NPROC_PER_NODE=4`" in refusal for refusal in found] == [True] * is_refused


@pytest.mark.parametrize(
    ("before", "counts"),
    [("", [1, 0]), ("NNODES=3", [0, 0]), ("NNODES=2", [0, 1]), ("NNODES=$NOBODY_SET", [0, 0])],
)
def test_groups_are_counted_over_all_machines(swift, before, counts):
    report = swift(f"{before} NPROC_PER_NODE=2 swift {GRPO} JOB --num_generations 3", cards=2)
    assert [len(refusals(report, severity)) for severity in ("error", "warning")] == counts


PAIR = {"prompt": "Name a colour.", "chosen": "Red.", "rejected": "Seven."}


@pytest.mark.parametrize(
    ("words", "row", "said"),
    [
        ("sft", CHAT, None),
        ("sft", {"Question": "Why?", "Answer": "Because."}, None),
        ("sft", {"instruction": "Add.", "input": "1, 2", "output": "3", "text": "All of it."}, None),
        ("sft", {"conversations": [{"from": "human", "value": "Hi."}, {"from": "gpt", "value": "Hello."}]}, None),
        ("sft", {"conversation": [{"human": "Hi.", "assistant": "Hello."}]}, None),
        ("pt", {"text": "Some words."}, None),
        ("sft", {"ask": "Why?", "reply": "So."}, '{"ask": "query", "reply": "response"}'),
        ("""sft --columns '{"ask": "query", "reply": "response"}'""", {"ask": "Why?", "reply": "So."}, None),
        ("sft --columns $NOBODY_SET", {"ask": "Why?", "reply": "So."}, None),
        ("sft", {"question": "Why?", "answer": "So.", "text": "Two columns would be the response."}, "no answers"),
        ("sft", {"messages": [{**QUESTION, "role": "customer"}, ANSWER]}, "a role that"),
        ("sft", {"query": "One and two?", "response": 3}, "not text"),
        ("sft", {"prompt": [QUESTION], "completion": "Red."}, "not text"),
        ("sft --max_length 4", CHAT, "longer than"),
        ("sft --max_length 4 --truncation_strategy right", CHAT, None),
        ("sft --num_labels 2", CHAT, "no label"),
        ("sft --num_labels 2", {**CHAT, "label": 2}, "`--num_labels 3`"),
        ("sft --num_labels 2", {**CHAT, "label": "good"}, "words as its labels"),
        ("sft --num_labels 2", {"messages": [QUESTION], "label": 1}, None),
        ("sft --task_type embedding", CHAT, "no positive_messages"),
        ("rlhf", CHAT, "no rejected_response"),
        ("rlhf", PAIR, '{"chosen": "response", "rejected": "rejected_response"}'),
        ("""rlhf --columns '{"chosen": "response", "rejected": "rejected_response"}'""", PAIR, None),
        ("rlhf", {**CHAT, "rejected_response": ANSWER["content"]}, "two different answers"),
        ("rlhf --rlhf_type $NOBODY_SET", CHAT, None),
        ("rlhf --rlhf_type kto --gradient_accumulation_steps 2", {**CHAT, "label": False}, None),
        (f"{GRPO} --reward_funcs accuracy", {"messages": [QUESTION]}, "no solution"),
        (f"{GRPO} --reward_funcs accuracy", {"problem": "One and two?", "solution": 3}, None),
    ],
)
def test_rows_must_suit_the_task(swift, words, row, said):
    action, _, flags = words.partition(" ")
    command = f"swift {action} JOB --dataset a.jsonl {flags}"
    report = swift(command, files={"a.jsonl": [row] * 3}, packages={"math-verify": "0.8.0"})
    assert [said in refusal for refusal in refusals(report)] == ([True] if said else [])
    assert "data-missing-column" not in [finding.id for finding in report.findings]


@pytest.mark.parametrize(("flags", "count"), [("", 0), ("--strict true", 1)])
def test_one_bad_row_stops_only_a_strict_job(swift, flags, count):
    files = {"a.jsonl": [CHAT, {"messages": [{"role": "user"}, ANSWER]}]}
    assert len(refusals(swift(f"swift sft JOB --dataset a.jsonl {flags}", files=files))) == count


@pytest.mark.parametrize(
    ("folder", "flags", "release", "is_doubted"),
    [
        ("mine", "", "4.6.0", True),
        ("mine", "--model_type qwen2", "4.6.0", True),
        ("mine", "--model_type qwen2 --template qwen2_5", "4.6.0", False),
        ("mine", "--model_type qwen2_5", "3.12.6", False),
        ("Qwen2___5-0___5B", "", "4.6.0", False),
        ("trained", "", "4.6.0", False),
    ],
)
def test_a_renamed_model_may_not_be_recognized(swift, folder, flags, release, is_doubted):
    files = {f"{folder}/config.json": TINY, "trained/args.json": {}}
    report = swift(f"swift sft JOB --model {folder} {flags}", release, files=files)
    assert len(refusals(report, "warning")) == is_doubted
