# mutations.py says what the keys mean. A kind says how a mutation was made; only its run says whether it fails.
config_word: train.yaml
override: equals
styles: [config, flags, mixed]
common:
  _command: llamafactory-cli train
  model_name_or_path: Qwen/Qwen2.5-0.5B-Instruct
  stage: sft
  do_train: true
  finetuning_type: lora
  dataset: mine
  template: qwen
  cutoff_len: 256
  per_device_train_batch_size: 2
  learning_rate: 0.0001
  max_steps: 2
  output_dir: out
  report_to: none
  data/train.jsonl: "@alpaca.jsonl"
  data/dataset_info.json: {mine: {file_name: train.jsonl}}
bases:
  sft: {lora_rank: 8, lora_target: all}
  full: {finetuning_type: full}
  pt:
    stage: pt
    cutoff_len: 32
    data/train.jsonl: "@text.jsonl"
    data/dataset_info.json: {mine: {file_name: train.jsonl, columns: {prompt: text}}}
  dpo:
    stage: dpo
    pref_beta: 0.1
    data/train.jsonl: "@alpaca-pairs.jsonl"
    data/dataset_info.json: &pairs
      mine: {file_name: train.jsonl, ranking: true, columns: {prompt: instruction, query: input, chosen: chosen, rejected: rejected}}
  rm: {stage: rm, data/train.jsonl: "@alpaca-pairs.jsonl", data/dataset_info.json: *pairs}
  kto:
    stage: kto
    data/train.jsonl: "@alpaca-labelled.jsonl"
    data/dataset_info.json: {mine: {file_name: train.jsonl, columns: {prompt: instruction, response: output, kto_tag: label}}}
classes:
  sft: &all
    - llamafactory.hparams:ModelArguments
    - llamafactory.hparams:DataArguments
    - llamafactory.hparams:TrainingArguments
    - llamafactory.hparams:FinetuningArguments
    - llamafactory.hparams:GeneratingArguments
  full: *all
  pt: *all
  dpo: *all
  rm: *all
  kto: *all
registries: {template: "llamafactory.data.template:TEMPLATES"}

mutations:
  renamed-key:
    - {evaluation_strategy: steps, val_size: 0.25}
    - {dev_ratio: 0.1}
    - {image_resolution: 262144}
    - {new_special_tokens: "<a>,<b>"}
    - {train_mm_proj_only: false}
    - {_on: dpo, dpo_beta: 0.1}
    - {max_source_length: 128}
    - {overwrite_output_dir: true}
    - {save_safetensors: true}
    - {warmup_ratio: 0.1}
    - {group_by_length: true}
  unknown-key:
    - {lora_r: 8}
    - {epochs: 3}
    - {export_dir: merged, export_size: 2}
  command-form:
    - {_style: config, _words: [--learning_rate, "5e-5"]}
    - {_style: config, _text: "learning_rate: 0.0002\n"}
    - {_style: config, _text: "logging_steps:10\n"}
    - {_style: config, learning_rate: "5e-5"}
    - {_style: flags, _words: [--plot_loss, --overwrite_cache]}
    - {_style: flags, _words: ["\\"]}
    - {_style: flags, _words: [--lora_alpha=32]}
    - {_style: config, _command: lmf train}
    - {_style: config, lora_target: [q_proj, v_proj]}
    - {_style: config, resume_from_checkpoint: null}
  value:
    - {template: qwen2}
    - {template: llama-3}
    - {template: chatml}
    - {_drop: [template]}
    - {stage: grpo}
    - {finetuning_type: qlora}
    - {lora_target: c_attn}
    - {lora_target: all-linear}
    - {lora_target: "q_proj, v_proj"}
    - {lora_rank: 0}
    - {flash_attn: true}
    - {lr_scheduler_type: cosine_with_min_lr}
    - {optim: adamw}
    - {quantization_bit: 3}
    - {finetuning_type: freeze, freeze_trainable_modules: attention}
    - {resume_from_checkpoint: out/checkpoint-500}
  dataset:
    - {dataset: alpaca_en_demo}
    - {dataset: data/train.jsonl}
    - {dataset: "mine,other"}
    - {dataset_dir: datasets}
    - {data/train.jsonl: null}
    - {data/dataset_info.json: '{"mine": {"file_name": "train.jsonl"},}'}
    - {data/dataset_info.json: {mine: {file_name: data/train.jsonl}}}
    - {data/dataset_info.json: {mine: {file_name: train.jsonl, split: test}}}
    - {data/train.jsonl: "@alpaca-no-input.jsonl"}
    - {data/train.jsonl: "@sharegpt.jsonl", data/dataset_info.json: {mine: {file_name: train.jsonl, format: sharegpt}}}
    - data/train.jsonl: "@sharegpt.jsonl"
      data/dataset_info.json: {mine: {file_name: train.jsonl, formatting: sharegpt, columns: {messages: conversations}}}
    - data/train.jsonl: "@messages.jsonl"
      data/dataset_info.json: {mine: {file_name: train.jsonl, formatting: sharegpt, columns: {messages: messages}}}
    - data/train.jsonl: "@messages-two-turns.jsonl"
      data/dataset_info.json:
        mine:
          file_name: train.jsonl
          formatting: sharegpt
          columns: {messages: messages}
          tags: {role_tag: role, content_tag: content, user_tag: user, assistant_tag: assistant}
    - data/train.jsonl: "@sharegpt.jsonl"
      data/dataset_info.json:
        mine: {file_name: train.jsonl, formatting: sharegpt, columns: {messages: conversations}, tags: {user_tag: user, assistant_tag: assistant}}
    - data/train.jsonl: "@question-answer.jsonl"
      data/dataset_info.json: {mine: {file_name: train.jsonl, columns: {prompt: question, response: answer}}}
    - {data/train.jsonl: null, data/train.json: "@alpaca.json", data/dataset_info.json: {mine: {file_name: train.json}}}
    - {data/train.jsonl: null, data/train.txt: "@alpaca.json", data/dataset_info.json: {mine: {file_name: train.txt}}}
    - {data/train.jsonl: "@alpaca-pairs.jsonl", data/dataset_info.json: *pairs}
    - {_on: [dpo, rm], data/dataset_info.json: {mine: {file_name: train.jsonl, columns: {chosen: chosen, rejected: rejected}}}}
    - _on: [dpo, rm]
      data/train.jsonl: "@sharegpt-pairs.jsonl"
      data/dataset_info.json:
        mine: {file_name: train.jsonl, ranking: true, formatting: sharegpt, columns: {messages: conversations, chosen: chosen, rejected: rejected}}
    - {_on: kto, data/dataset_info.json: {mine: {file_name: train.jsonl}}}
    - {_on: kto, data/dataset_info.json: {mine: {file_name: train.jsonl, columns: {kto_tag: label}}}}
  contradiction:
    - {_on: full, quantization_bit: 4}
    - {_on: full, use_dora: true}
    - {_on: [dpo, pt], train_on_prompt: true}
    - {train_on_prompt: true, mask_history: true}
    - {eval_strategy: steps, eval_steps: 1}
    - {eval_dataset: mine, val_size: 0.25}
    - {streaming: true, max_samples: 8}
    - {streaming: true, val_size: 0.25}
    - {interleave_probs: "1.0"}
    - {fp16: true, bf16: true}
    - {stage: ppo}
    - {_on: dpo, pref_loss: hinge, dpo_label_smoothing: 0.1}
    - {val_size: 0.25, eval_strategy: epoch, save_strategy: steps, load_best_model_at_end: true}
    - {_drop: [do_train]}
  divisibility:
    - {val_size: 0.25, eval_strategy: steps, eval_steps: 2, save_steps: 3, load_best_model_at_end: true}
    - {val_size: 0.25, eval_strategy: steps, eval_steps: 1, save_steps: 2, load_best_model_at_end: true}
    - {finetuning_type: freeze, use_llama_pro: true, freeze_trainable_layers: 5}
  package:
    - {quantization_bit: 4}
    - {quantization_bit: 4, quantization_method: hqq}
    - {enable_liger_kernel: true}
    - {use_unsloth: true}
    - {_on: full, use_galore: true}
    - {report_to: wandb}
    - {report_to: tensorboard}
    - {flash_attn: fa2}
    - {deepspeed: ./ds.json, ./ds.json: {zero_optimization: {stage: 2}, train_batch_size: auto}}
    - {val_size: 0.25, predict_with_generate: true}
  unusual:
    - {use_dora: true, use_rslora: true}
    - {loraplus_lr_ratio: 16.0}
    - {packing: true}
    - {streaming: true, buffer_size: 4}
    - {val_size: 4, eval_strategy: steps, eval_steps: 1, compute_accuracy: true}
    - {eval_dataset: mine, eval_strategy: epoch}
    - {additional_target: "embed_tokens,lm_head"}
    - {neftune_noise_alpha: 5, optim: adafactor}
    - {lr_scheduler_type: cosine_with_min_lr, lr_scheduler_kwargs: {min_lr_rate: 0.1}}
    - {_on: dpo, pref_loss: orpo}
    - {_on: dpo, pref_loss: simpo, simpo_gamma: 1.0}
    - {_on: dpo, finetuning_type: full, ref_model: Qwen/Qwen2.5-0.5B-Instruct}
    - {_on: full, lora_rank: 64}
    - {_on: pt, _drop: [template]}
    - {dataset: "mine,mine", mix_strategy: interleave_under, interleave_probs: "0.5,0.5"}
