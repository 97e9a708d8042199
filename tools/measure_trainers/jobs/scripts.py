"""The texts of training scripts, as users write them. MODEL stands for the model's folder."""

from __future__ import annotations

from typing import Any

from tools.measure_trainers.jobs.commands import SHORT_RUN, keywords


def _arguments(batch: int, settings: dict[str, Any]) -> str:
    return keywords({"per_device_train_batch_size": batch, **SHORT_RUN, **settings})


def whisper(batch: int, **settings: Any) -> str:
    return f"""
import json
import numpy as np
from transformers import AutoFeatureExtractor, AutoTokenizer, Seq2SeqTrainer, Seq2SeqTrainingArguments
from transformers import WhisperForConditionalGeneration

model = WhisperForConditionalGeneration.from_pretrained(MODEL)
extractor, tokenizer = AutoFeatureExtractor.from_pretrained(MODEL), AutoTokenizer.from_pretrained(MODEL)
sound = extractor(np.sin(np.arange(160000) / 9), sampling_rate=16000).input_features[0]
texts = [json.loads(line)["text"] for line in open("data/train.jsonl")]
rows = [{{"input_features": sound, "labels": tokenizer(text).input_ids}} for text in texts]
args = Seq2SeqTrainingArguments({_arguments(batch, settings)})
Seq2SeqTrainer(model=model, args=args, train_dataset=rows).train()
"""


def vit(batch: int, **settings: Any) -> str:
    return f"""
from PIL import Image
from transformers import AutoImageProcessor, AutoModelForImageClassification, Trainer, TrainingArguments

model = AutoModelForImageClassification.from_pretrained(MODEL, num_labels=10, ignore_mismatched_sizes=True)
pixels = AutoImageProcessor.from_pretrained(MODEL)(Image.open("data/picture.png"), return_tensors="pt").pixel_values[0]
rows = [{{"pixel_values": pixels, "labels": number % 10}} for number in range({8 * batch})]
args = TrainingArguments({_arguments(batch, settings)})
Trainer(model=model, args=args, train_dataset=rows).train()
"""


def plain_loop(batch: int, length: int, steps: int) -> str:
    return f"""
import json
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

device = "cuda" if torch.cuda.is_available() else "cpu"
tokenizer = AutoTokenizer.from_pretrained(MODEL)
model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16).to(device).train()
texts = [json.loads(line)["text"] for line in open("data/train.jsonl")]
encode = lambda texts: tokenizer(texts, truncation=True, max_length={length}, padding=True, return_tensors="pt")
loader = torch.utils.data.DataLoader(texts, batch_size={batch}, collate_fn=encode)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
for step, batch in zip(range({steps}), loader):
    batch = batch.to(device)
    model(**batch, labels=batch["input_ids"]).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
"""


def classifier(batch: int, length: int, dtype: str = "float32", lora: str = "", **settings: Any) -> str:
    """Return a script that classifies texts. `lora` is the arguments of a LoraConfig, if it has adapters."""
    adapt = f'model = get_peft_model(model, LoraConfig(task_type="SEQ_CLS", {lora}))\n' if lora else ""
    return f"""
import torch
from datasets import load_dataset
from transformers import AutoModelForSequenceClassification, AutoTokenizer, DataCollatorWithPadding
from transformers import Trainer, TrainingArguments
{"from peft import LoraConfig, get_peft_model" if lora else ""}
tokenizer = AutoTokenizer.from_pretrained(MODEL)
model = AutoModelForSequenceClassification.from_pretrained(MODEL, num_labels=2, dtype=torch.{dtype})
model.config.pad_token_id = tokenizer.pad_token_id
{adapt}rows = load_dataset("json", data_files="data/train.jsonl", split="train")
rows = rows.map(lambda row: tokenizer(row["text"], truncation=True, max_length={length}))
args = TrainingArguments({_arguments(batch, settings)})
Trainer(model=model, args=args, train_dataset=rows, data_collator=DataCollatorWithPadding(tokenizer)).train()
"""


def without_reference(kind: str, batch: int, lora: str = "", **settings: Any) -> str:
    """Return a script for one of TRL's trainers that have no command: ORPO or CPO."""
    return f"""
import torch
from datasets import load_dataset
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl.experimental.{kind.lower()} import {kind}Config, {kind}Trainer
{"from peft import LoraConfig" if lora else ""}
tokenizer = AutoTokenizer.from_pretrained(MODEL)
model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16)
rows = load_dataset("json", data_files="data/train.jsonl", split="train")
args = {kind}Config({_arguments(batch, settings)})
adapters = {f'LoraConfig(task_type="CAUSAL_LM", {lora})' if lora else None}
{kind}Trainer(model=model, args=args, train_dataset=rows, processing_class=tokenizer, peft_config=adapters).train()
"""
