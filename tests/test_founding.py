"""The five failures that preflight was founded on, each as the command, script, config and files that its reporter had.

The scripts are written for these tests, and do what the reporters' scripts do. The machines are described.
"""

import json

import pytest

from preflight.cli import main
from tests.job.reading import write_files
from tests.model.samples import CHATGLM2, CHATGLM_FILES, MODELING
from tests.setups import RTX_2080_TI, RTX_4090, WORKING

A100 = {"name": "NVIDIA A100-PCIE-40GB", "compute_capability": "8.0", "total_mib": 40960, "free_mib": 40300}
CHATGLM2_6B = {
    **CHATGLM2,
    "num_layers": 28,
    "hidden_size": 4096,
    "num_attention_heads": 32,
    "kv_channels": 128,
    "ffn_hidden_size": 13696,
    "multi_query_attention": True,
    "multi_query_group_num": 2,
    "add_qkv_bias": True,
    "torch_dtype": "float16",
}


def model_files(folder, config, modeling=MODELING):
    """Without the weights, which no fault here lies in."""
    code = {name: text for name, text in CHATGLM_FILES.items() if name.endswith((".py", ".json"))}
    files = {**code, "config.json": config, "modeling_chatglm.py": modeling}
    return {f"{folder}/{name}": content for name, content in files.items()}


@pytest.fixture
def errors(tmp_path, monkeypatch, capsys):
    """The errors' messages by id, once the exit status is seen to agree with them."""
    monkeypatch.chdir(tmp_path)

    def check(command, gpus, packages, *flags, severity="error"):
        machine = {**WORKING, "nvcc": "11.7", "gpus": gpus, "packages": {**WORKING["packages"], **packages}}
        write_files(tmp_path, {"machine.json": machine})
        with pytest.raises(SystemExit) as stop:
            main(["check", "--machine", "machine.json", "--json", *flags, "--", *command.split()])
        out, err = capsys.readouterr()
        assert out, err
        found = {f["id"]: f["message"] for f in json.loads(out)["findings"] if f["severity"] == severity}
        assert stop.value.code == (1 if found else 0), json.loads(out)["reasons"]
        return found

    return check


QLORA_SCRIPT = """
import argparse, torch, transformers as hf, peft

DTYPES = {"fp32": torch.float32, "fp16": torch.float16}

def options():
    parser = argparse.ArgumentParser()
    parser.add_argument("--train_args_json", required=True)
    parser.add_argument("--model_name_or_path", default="THUDM/chatglm-6b")
    parser.add_argument("--max_input_length", type=int, default=128)
    parser.add_argument("--max_output_length", type=int, default=384)
    parser.add_argument("--lora_rank", type=int, default=8)
    parser.add_argument("--compute_dtype", default="fp32")
    return parser.parse_args()

class AdapterTrainer(hf.Trainer):
    pass

def run(chosen):
    (arguments,) = hf.HfArgumentParser(hf.TrainingArguments).parse_json_file(chosen.train_args_json)
    four_bits = hf.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_compute_dtype=DTYPES[chosen.compute_dtype])
    glm = hf.AutoModel.from_pretrained(
        chosen.model_name_or_path, quantization_config=four_bits, device_map="auto", trust_remote_code=True
    )
    glm = peft.prepare_model_for_kbit_training(glm)
    glm = peft.get_peft_model(glm, peft.LoraConfig(r=chosen.lora_rank, target_modules=["query_key_value"]))
    AdapterTrainer(model=glm, args=arguments).train()

if __name__ == "__main__":
    run(options())
"""
QLORA_ARGUMENTS = {"output_dir": "out", "per_device_train_batch_size": 4, "optim": "adamw_torch", "fp16": False}
QLORA = "python train_qlora.py --train_args_json qlora.json --lora_rank 4 --compute_dtype fp32 --model_name_or_path"


def test_chatglm2_in_4_bits_runs_out_of_memory(errors, tmp_path):
    files = {"train_qlora.py": QLORA_SCRIPT, "qlora.json": QLORA_ARGUMENTS, **model_files("chatglm2-6b", CHATGLM2_6B)}
    write_files(tmp_path, files)
    command = f"{QLORA} ./chatglm2-6b"
    found = errors(command, [RTX_2080_TI], {"transformers": "4.31.0"})
    assert list(found) == ["quantization-skipped"] and "4.31" in found["quantization-skipped"]
    assert errors(command, [RTX_2080_TI], {"transformers": "4.30.2"}) == {}
    assert errors(f"{QLORA} THUDM/chatglm-6b", [RTX_4090], {"transformers": "4.31.0"}) == {}


def test_chatglm3_fails_in_the_backward_pass_with_an_invalid_argument(errors, tmp_path):
    config = {**CHATGLM2_6B, "seq_length": 8192}
    write_files(
        tmp_path, {"train_qlora.py": QLORA_SCRIPT, "qlora.json": QLORA_ARGUMENTS, **model_files("glm3", config)}
    )
    command, old_torch = f"{QLORA} ./glm3", {"torch": "2.0.0+cu117"}

    def warnings(command, packages):
        """That this defect caused the report is probable but unconfirmed, so it is no error."""
        return errors(command, [RTX_4090], packages, "--strict", severity="warning")

    found = warnings(command, old_torch)
    assert list(found) == ["fp32-attention-backward"] and "shared memory" in found["fp32-attention-backward"]
    assert warnings(f"{command} --compute_dtype fp16", old_torch) == found
    assert warnings(command, {"torch": "2.0.1+cu117"}) == {}
    write_files(tmp_path, {"qlora.json": {**QLORA_ARGUMENTS, "fp16": True}})
    assert warnings(command, old_torch) == {}


LMFLOW_SCRIPT = """
from transformers import HfArgumentParser
from lmflow import args, models, pipeline

parsed = HfArgumentParser((args.Model, args.Data, args.Tuning)).parse_args_into_dataclasses()
pipeline.tune(models.load(parsed[0]), *parsed)
"""
GALACTICA = {
    "model_type": "opt",
    "num_hidden_layers": 24,
    "hidden_size": 2048,
    "num_attention_heads": 32,
    "ffn_dim": 8192,
    "vocab_size": 50000,
    "max_position_embeddings": 2048,
    "word_embed_proj_dim": 2048,
    "torch_dtype": "float16",
}
ZERO = {"train_micro_batch_size_per_gpu": "auto", "fp16": {"enabled": "auto"}, "bf16": {"enabled": "auto"}}
DEEPSPEED = {"deepspeed": "0.9.2", "pydantic": "1.10.7", "transformers": "4.28.1"}


def test_galactica_asserts_on_a_cache_from_gpt2s_tokenizer(errors, tmp_path):
    datasets = pytest.importorskip("datasets")
    files = {"examples/finetune.py": LMFLOW_SCRIPT, "galactica-1.3b/config.json": GALACTICA, "data/a.txt": "one\ntwo\n"}
    write_files(tmp_path, {**files, "configs/zero3.json": {**ZERO, "zero_optimization": {"stage": 3}}})
    command = """deepspeed --master_port=11000 examples/finetune.py --model_name_or_path ./galactica-1.3b --bf16
        --dataset_path data --block_size 512 --per_device_train_batch_size 1 --deepspeed configs/zero3.json"""

    def cache(name, end_of_text):
        text = datasets.Dataset.from_text("data/a.txt", cache_dir=name)
        text.map(lambda row: {"input_ids": [17, 4242, end_of_text]})
        return ("--data", name)

    found = errors(command, [A100], DEEPSPEED, *cache("gpt2-cache", 50256))
    assert list(found) == ["data-ids-outside-embedding"]
    assert "id 50256" in found["data-ids-outside-embedding"] and "stale cache" in found["data-ids-outside-embedding"]
    assert errors(command, [A100], DEEPSPEED, *cache("new-cache", 2), "--method=full", "--quant=none") == {}


PTUNING_SCRIPT = """
from transformers import AutoConfig, AutoModel, HfArgumentParser, Seq2SeqTrainer, Seq2SeqTrainingArguments
from arguments import Own

def main():
    own, arguments = HfArgumentParser((Own, Seq2SeqTrainingArguments)).parse_args_into_dataclasses()
    config = AutoConfig.from_pretrained(own.model_name_or_path, trust_remote_code=True)
    config.pre_seq_len = own.pre_seq_len
    glm = AutoModel.from_pretrained(own.model_name_or_path, config=config, trust_remote_code=True)
    if own.quantization_bit:
        glm = glm.quantize(own.quantization_bit)
    if own.pre_seq_len is None:
        glm = glm.float()
    else:
        glm = glm.half()
        glm.transformer.prefix_encoder.float()
    Seq2SeqTrainer(model=glm, args=arguments).train()

main()
"""
PTUNING_ARGUMENTS = """
from dataclasses import dataclass

@dataclass
class Own:
    model_name_or_path: str
    pre_seq_len: int = None
    quantization_bit: int = None
    max_source_length: int = 1024
    max_target_length: int = 128
"""
INT4_QE = {
    "model_type": "chatglm",
    "num_layers": 28,
    "hidden_size": 4096,
    "num_attention_heads": 32,
    "vocab_size": 130528,
    "inner_hidden_size": 16384,
    "position_encoding_2d": True,
    "max_sequence_length": 2048,
    "torch_dtype": "float16",
    "quantization_bit": 4,
    "quantization_embeddings": True,
}


def test_int4_qe_expects_half_and_finds_float(errors, tmp_path):
    files = {"main.py": PTUNING_SCRIPT, "arguments.py": PTUNING_ARGUMENTS, "chatglm-6b-int4-qe/config.json": INT4_QE}
    write_files(tmp_path, {**files, "ds.json": {**ZERO, "zero_optimization": {"stage": 2}}})
    command = """deepspeed --num_gpus=1 main.py --deepspeed ds.json --model_name_or_path ./chatglm-6b-int4-qe
        --max_source_length 64 --max_target_length 64 --per_device_train_batch_size 1"""
    packages = {**DEEPSPEED, "cpm-kernels": "1.0.11"}
    assert list(errors(command, [A100], packages)) == ["packed-checkpoint-full-finetune"]
    assert list(errors(f"{command} --fp16", [A100], packages)) == ["packed-checkpoint-full-finetune"]
    assert errors(f"{command} --pre_seq_len 128", [A100], packages) == {}

    # The model's own `quantize` needs no bitsandbytes, and brings the weights within a small card.
    packing = "python main.py --model_name_or_path THUDM/chatglm-6b --pre_seq_len 128 --quantization_bit 4"
    lengths = "--max_source_length 64 --max_target_length 64 --per_device_train_batch_size 1"
    assert errors(f"{packing} {lengths}", [RTX_2080_TI], packages) == {}


GLM4_SCRIPT = """
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

MAX_LENGTH = 384
glm = AutoModelForCausalLM.from_pretrained(
    "./glm-4-9b-chat", device_map="auto", torch_dtype=torch.bfloat16, trust_remote_code=True
)
glm.enable_input_require_grads()
glm = get_peft_model(glm, LoraConfig(r=8, target_modules=["query_key_value", "dense"]))
Trainer(model=glm, args=TrainingArguments("out", per_device_train_batch_size=1, gradient_checkpointing=True)).train()
"""


def test_glm4s_labels_are_on_another_gpu(errors, tmp_path):
    config = {**CHATGLM2_6B, "num_layers": 40, "padded_vocab_size": 151552, "torch_dtype": "bfloat16"}
    tokenizer = {"glm-4-9b-chat/tokenization_chatglm.py": "import tiktoken\nclass Words(PreTrainedTokenizer): pass"}
    write_files(tmp_path, {"train.py": GLM4_SCRIPT, **model_files("glm-4-9b-chat", config), **tokenizer})
    packages = {"torch": "2.1.2+cu118", "transformers": "4.42.4", "peft": "0.10.0", "accelerate": "0.31.0"}
    machine = ([A100] * 4, {**packages, "tiktoken": "0.7.0", "bitsandbytes": "0.43.1"})
    assert list(errors("python train.py", *machine)) == ["labels-on-other-gpu"]
    assert errors("CUDA_VISIBLE_DEVICES=0 python train.py", *machine) == {}
    patched = MODELING.replace("logits, labels)", "logits, labels.to(logits.device))")
    write_files(tmp_path, {"glm-4-9b-chat/modeling_chatglm.py": patched})
    assert errors("python train.py", *machine) == {}
