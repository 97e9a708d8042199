"""Runs the scenarios named on the command line, or all, and writes how each ended to outcomes.json."""

import preflight.hook  # isort: skip
import contextlib
import inspect
import io
import json
import os
import random
import re
import shutil
import sys

import numpy
import torch
import transformers
from jobs import VOCABULARY, arguments, llama, losses_of, random_row, rows, saved_llama, train, with_lora

from preflight.check import gather
from preflight.machine.record import Gpu, TorchBuild

SCENARIOS = {}


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


def arrow(listed):
    from datasets import Dataset

    return Dataset.from_dict({name: [row[name] for row in listed] for name in listed[0]})


@contextlib.contextmanager
def small_gpu(free_mib):
    probe = gather.probe_machine

    def with_card(*given, **keywords):
        card = Gpu("NVIDIA GeForce RTX 3060", (8, 6), free_mib, free_mib)
        machine = probe(*given, **keywords)
        return machine._replace(gpus=(card,), driver="580.65.06", torch_build=TorchBuild("cuda", (12, 8)), env={})

    gather.probe_machine = with_card
    try:
        yield
    finally:
        gather.probe_machine = probe


def large_tokenizer(pad_token="w0"):
    from tokenizers import Tokenizer, models, pre_tokenizers

    words = Tokenizer(models.WordLevel({f"w{n}": n for n in range(VOCABULARY + 8)}, "w0"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="w1", pad_token=pad_token)


def sft(dataset, **changes):
    from peft import LoraConfig
    from trl import SFTConfig, SFTTrainer

    tokenizer = large_tokenizer()
    torch.manual_seed(0)
    args = arguments(SFTConfig, bf16=False, **changes)
    trainer = SFTTrainer(saved_llama(), args, None, dataset, processing_class=tokenizer, peft_config=LoraConfig(r=4))
    trainer.train()
    return losses_of(trainer)


class Drawing(torch.utils.data.Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        return random_row()


class Holding(torch.utils.data.Dataset):
    def __init__(self, listed):
        self.rows = listed

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return {name: torch.tensor(values) for name, values in self.rows[index].items()}


class Stream(torch.utils.data.IterableDataset):
    def __init__(self):
        self.once = iter(rows())

    def __iter__(self):
        return self.once


@scenario
def same_lora():
    transformers.set_seed(1)
    return train(with_lora(llama()), rows())


@scenario
def same_with_random_data():
    transformers.set_seed(1)
    transformed = arrow(rows()).with_transform(lambda batch: {k: [random_row()[k] for _ in batch[k]] for k in batch})
    return [train(llama(), dataset) for dataset in (Drawing(), Stream(), transformed, arrow(rows()))]


@scenario
def same_generators():
    transformers.set_seed(1)
    train(llama(), Holding(rows()))
    return [random.random(), numpy.random.rand(), torch.rand(1).item()]


@scenario
def same_trl():
    return sft(arrow([{"text": f"w2 w3 w{n + 4}"} for n in range(8)]))


@scenario
def same_signatures():
    loaders = (transformers.AutoModel, transformers.AutoModelForCausalLM, transformers.LlamaForCausalLM)
    methods = [loader.from_pretrained for loader in loaders] + [transformers.Trainer.train]
    described = [(one.__qualname__, one.__doc__, list(inspect.signature(one).parameters)) for one in methods]
    return [described, [loader.from_pretrained.__self__ is loader for loader in loaders]]


@scenario
def id_in_a_list():
    train(with_lora(llama()), rows(last_id=VOCABULARY))


@scenario
def id_in_a_class():
    train(llama(), torch.utils.data.Subset(Holding(rows(last_id=VOCABULARY)), [6, 7]))


@scenario
def label_in_arrow():
    train(llama(), arrow(rows(last_label=VOCABULARY)).shuffle(seed=0))


@scenario
def id_under_trl():
    sft(arrow([{"text": f"w2 w{VOCABULARY + 1}"}] * 4))


@scenario
def id_after_shrinking():
    model = llama()
    model.resize_token_embeddings(8)
    train(model, rows())


def padded_past_the_embedding(lengths):
    collator = transformers.DataCollatorForLanguageModeling(large_tokenizer(f"w{VOCABULARY}"), mlm=False)
    train(llama(), [{"input_ids": [2] * length} for length in lengths], collator=collator)


@scenario
def pad_token_added():
    padded_past_the_embedding([2, 3, 3, 3])


@scenario
def quiet_where_nothing_is_padded():
    padded_past_the_embedding([3, 3, 3, 3])


def collated(collator, listed, pad_token="w0", **changes):
    options = {"mlm": False} if collator == "LanguageModeling" else {}
    name = "DataCollatorWithPadding" if collator == "Padding" else f"DataCollatorFor{collator}"
    made = getattr(transformers, name)(large_tokenizer(pad_token), **options)
    return train(llama(), listed, collator=made, **changes)


def ragged(*columns):
    return [{column: [2] * length for column in columns} for length in range(2, 8)]


@scenario
def no_rows():
    train(llama(), arrow(rows()).filter(lambda row: False))


@scenario
def never_tokenized():
    collated("LanguageModeling", arrow([{"text": "w2 w3"}] * 4))


@scenario
def no_labels():
    collated("Padding", ragged("input_ids"))


@scenario
def no_pad_token():
    collated("LanguageModeling", arrow(rows()), pad_token=None)


@scenario
def ids_not_padded():
    train(llama(), ragged("input_ids", "labels"))


@scenario
def labels_not_padded():
    collated("LanguageModeling", arrow(ragged("input_ids", "labels")))


@scenario
def quiet_with_padded_labels():
    collated("Seq2Seq", ragged("input_ids", "labels"))


@scenario
def quiet_with_one_row_in_a_batch():
    train(llama(), ragged("input_ids", "labels"), per_device_train_batch_size=1)


@scenario
def quiet_with_the_ragged_labels_hidden():
    collated("LanguageModeling", arrow(ragged("input_ids", "labels")).with_format("torch", columns=["input_ids"]))


@scenario
def quiet_with_bare_lists_and_no_pad_token():
    model = llama()
    model.resize_token_embeddings(len(large_tokenizer()))
    collator = transformers.DataCollatorForLanguageModeling(large_tokenizer(None), mlm=False)
    train(model, [[2, 3, 4]] * 4, collator=collator, remove_unused_columns=False)


def saved_adapter(**keywords):
    from peft import PeftModel

    with_lora(llama()).save_pretrained("adapter")
    return PeftModel.from_pretrained(llama(), "adapter", **keywords)


@scenario
def adapter_loaded_frozen():
    train(saved_adapter(), rows())


@scenario
def quiet_where_resuming_thaws_a_named_adapter():
    saving = {"output_dir": "adapted", "max_steps": 1, "save_strategy": "steps", "save_steps": 1}
    train(saved_adapter(adapter_name="mine", is_trainable=True), rows(), **saving)
    frozen = saved_adapter(adapter_name="mine")
    transformers.Trainer(frozen, arguments(), train_dataset=rows()).train("adapted/checkpoint-1")


@scenario
def quiet_after_growing():
    model = llama()
    model.resize_token_embeddings(VOCABULARY + 1)
    train(with_lora(model), rows(VOCABULARY, VOCABULARY))


@scenario
def quiet_with_the_bad_row_left_out():
    train(llama(), arrow(rows(last_id=VOCABULARY)).select([0, 2, 4, 6]))


@scenario
def quiet_where_the_collator_makes_labels():
    def collate(batch):
        ids = torch.tensor([row["input_ids"] for row in batch])
        return {"input_ids": ids, "labels": ids}

    train(llama(), [{**row, "labels": [-1]} for row in rows()], collator=collate)


@scenario
def quiet_with_a_classifier():
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    transformers.BertModel(transformers.BertConfig(vocab_size=VOCABULARY, **sizes)).save_pretrained("bert")
    model = transformers.AutoModelForSequenceClassification.from_pretrained("bert", num_labels=100)
    train(model, [{**row, "labels": 99} for row in rows()])


@scenario
def quiet_with_a_plain_module():
    class Plain(torch.nn.Linear):
        def forward(self, input_ids, labels):
            return {"loss": super().forward(input_ids.float()).sum()}

    train(Plain(4, 1), rows(last_id=1000))


@scenario
def quiet_with_another_config():
    transformers.LlamaForCausalLM.from_pretrained(saved_llama(), num_hidden_layers=1, output_loading_info=True)


@scenario
def quiet_on_the_cpu_beside_a_full_gpu():
    with small_gpu(100):
        train(llama(), rows())


@scenario
def quiet_in_4_bits():
    quantization = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    train(with_lora(llama(quantization_config=quantization, device_map="cpu")), rows())


@scenario
def nothing_quantized():
    quantization = transformers.BitsAndBytesConfig(load_in_4bit=True, llm_int8_skip_modules=["model", "lm_head"])
    train(with_lora(llama(quantization_config=quantization, device_map="cpu")), rows())


def under_scaler(model):
    trainer = transformers.Trainer(model, arguments(), train_dataset=rows())
    trainer.args.fp16 = True  # accelerate makes a scaler only for a GPU
    trainer.accelerator.scaler = torch.amp.GradScaler("cpu")
    trainer.train()


@scenario
def half_under_scaler():
    under_scaler(llama().half())


@scenario
def quiet_with_fp32_adapters_under_scaler():
    under_scaler(with_lora(llama().half()))


def spread(device_of_head):
    from unmoved import UnmovedForCausalLM

    model = UnmovedForCausalLM.from_pretrained(saved_llama(tie_word_embeddings=False))
    trainer = transformers.Trainer(model, arguments(), train_dataset=rows())
    model.hf_device_map = {"model.embed_tokens": 0, "model.layers": 1, "model.norm": 1, "lm_head": device_of_head}
    trainer.train()


@scenario
def head_on_other_gpu():
    spread(1)


@scenario
def quiet_with_the_head_on_the_first_gpu():
    spread(0)


@scenario
def cut_off_weights():
    shutil.copytree(saved_llama(), "cut")
    os.truncate(max((entry.path for entry in os.scandir("cut")), key=os.path.getsize), 50_000)
    transformers.LlamaForCausalLM.from_pretrained("cut")


@scenario
def too_large_to_load():
    transformers.LlamaConfig().save_pretrained("seven-billion")
    with small_gpu(8000):
        transformers.AutoModelForCausalLM.from_pretrained("seven-billion", device_map={"": 0})


@scenario
def padding():
    from preflight.hook import guard

    def is_unpadded(listed, collator=None):
        train(llama(), listed, collator=collator)
        return bool(guard._guard.latest.job.unpadded)

    def masked(mask):
        return arrow([{**row, "attention_mask": mask} for row in rows()])

    tokenizer = large_tokenizer()
    return {
        "even": is_unpadded(rows()),
        "all ones": is_unpadded(masked([1, 1, 1, 1])),
        "padded beforehand": is_unpadded(masked([1, 1, 1, 0]).with_format("torch")),
        "ragged": is_unpadded(ragged("input_ids", "labels"), transformers.DataCollatorForSeq2Seq(tokenizer)),
        "rounded up": is_unpadded(rows(), transformers.DataCollatorForSeq2Seq(tokenizer, pad_to_multiple_of=8)),
    }


@scenario
def resuming():
    from preflight.hook import guard

    train(llama(), rows(), output_dir="saved", max_steps=1, save_strategy="steps", resume_from_checkpoint="unused")
    before = guard._guard.latest.job.train_args.get("resume_from_checkpoint")
    transformers.Trainer(llama(), arguments(output_dir="saved"), train_dataset=rows()).train(True)
    return [before, guard._guard.latest.job.train_args.get("resume_from_checkpoint")]


@scenario
def rounded_length():
    from preflight.hook import guard

    sft(arrow([{"text": "w2 w3 w4"}] * 8), pad_to_multiple_of=16)
    return guard._guard.latest.job.seq_len


@scenario
def own_fault():
    from preflight.hook import training

    check, training.check_training = training.check_training, None
    try:
        return [train(llama(), rows()) for _ in range(2)]
    finally:
        training.check_training = check


def outcome_of(run):
    outcome, said = {}, io.StringIO()
    try:
        with contextlib.redirect_stderr(said):
            outcome["result"] = run()
    except preflight.PreflightError as error:
        outcome["errors"] = [finding.id for finding in error.report.findings if finding.severity == "error"]
        outcome["message"] = str(error)
    except Exception as error:  # noqa: BLE001 - the test shows it
        outcome["crash"] = repr(error)
    return {**outcome, "said": re.findall(r"preflight: .*(?:\n(?:warning|error| {2}).*)*", said.getvalue())}


saved_llama()
with open("outcomes.json", "w") as file:
    json.dump({name: outcome_of(SCENARIOS[name]) for name in sys.argv[1:] or SCENARIOS}, file)
