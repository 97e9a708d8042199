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
