# mutations.py says what the keys mean. A kind says how a mutation was made; only its run says whether it fails.
config_word: train.yaml
override: flag
styles: [flags, config]
common:
  _command: swift sft
  model: Qwen/Qwen2.5-0.5B-Instruct
  tuner_type: lora
  dataset: data/train.jsonl
  torch_dtype: float32
  fp16: false
  bf16: false
  check_model: false
  max_length: 256
  per_device_train_batch_size: 2
  gradient_accumulation_steps: 1
  learning_rate: 0.0001
  max_steps: 2
  output_dir: out
  report_to: none
  dataloader_num_workers: 0
  data/train.jsonl: "@messages.jsonl"
bases:
  sft: {lora_rank: 8, target_modules: all-linear}
  full: {tuner_type: full}
  pt: {_command: swift pt, data/train.jsonl: "@text.jsonl"}
  dpo: {_command: swift rlhf, rlhf_type: dpo, data/train.jsonl: "@messages-rejected.jsonl"}
  rm: {_command: swift rlhf, rlhf_type: rm, data/train.jsonl: "@messages-rejected.jsonl"}
  kto: {_command: swift rlhf, rlhf_type: kto, data/train.jsonl: "@messages-labelled.jsonl"}
  grpo:
    _command: swift rlhf
    rlhf_type: grpo
    reward_funcs: format
    num_generations: 2
    max_completion_length: 8
    data/train.jsonl: "@messages-no-answer.jsonl"
classes:
  sft: ["swift.arguments:SftArguments"]
  full: ["swift.arguments:SftArguments"]
  pt: ["swift.arguments:PretrainArguments"]
  dpo: &rlhf ["swift.arguments:RLHFArguments"]
  rm: *rlhf
  kto: *rlhf
  grpo: *rlhf
registries: {template: "swift.template:TEMPLATE_MAPPING"}

mutations:
  renamed-key:
    - {sft_type: lora, _drop: [tuner_type]}
    - {train_type: lora, _drop: [tuner_type]}
    - {_words: [--tuner_type, lora], _drop: [tuner_type]}
    - {model_id_or_path: Qwen/Qwen2.5-0.5B-Instruct, _drop: [model]}
    - {lora_target_modules: ALL}
    - {dataset_test_ratio: 0.1}
    - {batch_size: 1}
    - {dtype: AUTO}
    - {quantization_bit: 4}
    - {evaluation_strategy: steps}
    - {warmup_ratio: 0.05}
  unknown-key:
    - {rlhf_type: dpo}
    - {micro_batch_size: 1}
    - {attn_implementation: sdpa}
  command-form:
    - {_style: flags, _words: [--lora-alpha, "16"]}
    - {_style: flags, _words: [--warmup_r, "0.1"]}
    - {_style: flags, _words: [--lora, "16"]}
    - {_style: flags, _words: ["\\", --seed, "1"]}
    - {_style: flags, _words: [--learning_rate, "5e-5"]}
    - {_style: flags, _words: [--use_dora]}
    - {_style: flags, _words: [--lora_alpha]}
    - {_style: flags, _command: swift train}
    - {_style: mixed, lora_alpha: 16}
    - {_style: config, resume_from_checkpoint: null}
    - {gradient_checkpointing_kwargs: {use_reentrant: false}}
  value:
    - {template: qwen2-5}
    - {template: chatml}
    - {model_type: qwen2_5}
    - {model_type: qwen2}
    - {model_type: qwen2-7b-instruct}
    - {tuner_type: qlora}
    - {torch_dtype: bf16}
    - {target_modules: "q_proj,v_proj"}
    - {target_modules: [q_proj, v_proj]}
    - {target_modules: ALL}
    - {loss_scale: last_turn}
    - {loss_scale: last_round}
    - {attn_impl: eager}
    - {attn_impl: fa2}
    - {deepspeed: default-zero2}
    - {max_length: 8}
    - {max_length: 40, truncation_strategy: left}
    - {adapters: ./out/checkpoint-50}
    - {_on: dpo, rlhf_type: ipo}
    - {_on: grpo, reward_funcs: length}
  dataset:
    - {_drop: [dataset]}
    - {dataset: /data/train.jsonl}
    - {dataset: "data/train.jsonl#8"}
    - {dataset: [data/train.jsonl, data/more.json], data/more.json: "@alpaca.json"}
    - {dataset: data/train.csv, data/train.jsonl: null, data/train.csv: "@query-response.csv"}
    - {data/train.jsonl: "@sharegpt.jsonl"}
    - {data/train.jsonl: "@pairs-no-prompt.jsonl"}
    - {data/train.jsonl: "@messages-other-roles.jsonl"}
    - {data/train.jsonl: "@messages-other-roles.jsonl", strict: true}
    - {data/train.jsonl: "@pairs.jsonl", columns: {chosen: response}}
    - {data/train.jsonl: ""}
    - {data/train.jsonl: "{'query': 'a', 'response': 'b'}\n"}
    - {val_dataset: /data/val.jsonl}
    - {_on: [dpo, rm], data/train.jsonl: "@messages.jsonl"}
    - {_on: dpo, data/train.jsonl: "@pairs.jsonl"}
    - {_on: dpo, data/train.jsonl: "@pairs.jsonl", columns: {chosen: response, rejected: rejected_response}}
    - {_on: kto, data/train.jsonl: "@messages.jsonl"}
    - {_on: grpo, data/train.jsonl: "@messages.jsonl"}
  contradiction:
    - {packing: true}
    - {padding_free: true, attn_impl: sdpa}
    - {streaming: true, lazy_tokenize: true}
    - {warmup_ratio: 0.1, warmup_steps: 1}
    - {quant_method: bnb}
    - {quant_method: bnb, quant_bits: 3}
    - {truncation_strategy: split}
    - {task_type: seq_cls, data/train.jsonl: "@messages-class.jsonl"}
    - {eval_strategy: steps, eval_steps: 1}
    - {_on: dpo, ref_model: Qwen/Qwen2.5-0.5B-Instruct}
    - {_on: dpo, loss_type: [sigmoid, hinge], loss_weights: [1.0]}
    - {_on: kto, per_device_train_batch_size: 1}
    - {_on: grpo, _drop: [reward_funcs]}
    - {_on: grpo, reward_weights: [0.5, 0.5]}
    - {_on: grpo, truncation_strategy: right}
    - {_on: grpo, reward_funcs: soft_overlong}
    - {_on: grpo, num_generations: 1}
  divisibility:
    - {_on: grpo, num_generations: 3}
    - {_on: grpo, num_generations: 4, gradient_accumulation_steps: 2}
    - {_on: grpo, generation_batch_size: 3}
    - {_on: grpo, split_dataset_ratio: 0.25, per_device_eval_batch_size: 3}
    - {split_dataset_ratio: 0.25, eval_steps: 2, save_steps: 3, load_best_model_at_end: true}
  package:
    - {quant_method: bnb, quant_bits: 4}
    - {quant_method: hqq, quant_bits: 4}
    - {attn_impl: flash_attn}
    - {use_liger_kernel: true}
    - {deepspeed: zero2}
    - {tuner_backend: unsloth}
    - {report_to: swanlab}
    - {report_to: wandb}
    - {report_to: tensorboard}
    - {_on: grpo, reward_funcs: accuracy}
    - {_on: grpo, use_vllm: true, vllm_mode: colocate}
  unusual:
    - {use_rslora: true, lorap_lr_ratio: 16}
    - {modules_to_save: [embed_tokens, lm_head]}
    - {split_dataset_ratio: 0.25, eval_steps: 1}
    - {val_dataset: data/train.jsonl, eval_strategy: epoch}
    - {system: You are brief., model_author: me, model_name: helper}
    - {lazy_tokenize: true}
    - {task_type: seq_cls, num_labels: 2, data/train.jsonl: "@messages-class.jsonl"}
    - {_on: full, freeze_parameters_ratio: 0.5}
    - {_on: full, lora_rank: 64}
    - {_on: dpo, rlhf_type: orpo}
    - {_on: dpo, rlhf_type: cpo}
    - {_on: dpo, rpo_alpha: 0.1, tuner_type: full}
    - {_on: grpo, reward_funcs: [format, repetition], reward_weights: [1.0, 0.5]}
