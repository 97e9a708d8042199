# mutations.py says what the keys mean. A kind says how a mutation was made; only its run says whether it fails.
config_word: --config train.yaml
override: flag
styles: [flags, config, mixed]
common:
  _command: trl sft
  model_name_or_path: Qwen/Qwen2.5-0.5B-Instruct
  dataset_name: data
  bf16: false
  per_device_train_batch_size: 2
  learning_rate: 0.0001
  max_steps: 2
  output_dir: out
  report_to: none
  data/train.jsonl: "@messages.jsonl"
bases:
  sft: {max_length: 256}
  lora: {use_peft: true, lora_r: 8, data/train.jsonl: "@prompt-completion.jsonl"}
  dpo: {_command: trl dpo, beta: 0.1, data/train.jsonl: "@pairs.jsonl"}
  kto: {_command: trl kto, data/train.jsonl: "@labelled.jsonl"}
  reward: {_command: trl reward, data/train.jsonl: "@chat-pairs-no-prompt.jsonl"}
  grpo: &grpo
    _command: trl grpo
    reward_funcs: [think_format_reward]
    num_generations: 2
    max_completion_length: 8
    data/train.jsonl: "@chat-prompt.jsonl"
  rloo: {<<: *grpo, _command: trl rloo}
classes:
  sft: &sft ["trl:SFTConfig", "trl:ModelConfig", "trl:ScriptArguments"]
  lora: *sft
  dpo: ["trl:DPOConfig", "trl:ModelConfig", "trl:ScriptArguments"]
  kto: ["trl:KTOConfig", "trl:ModelConfig", "trl:ScriptArguments"]
  reward: ["trl:RewardConfig", "trl:ModelConfig", "trl:ScriptArguments"]
  grpo: ["trl:GRPOConfig", "trl:ModelConfig", "trl.scripts.grpo:GRPOScriptArguments"]
  rloo: ["trl:RLOOConfig", "trl:ModelConfig", "trl.scripts.rloo:RLOOScriptArguments"]
registries: {}

mutations:
  renamed-key:
    - {_style: flags, max_seq_length: 256, _drop: [max_length]}
    - {_style: config, max_seq_length: 256, _drop: [max_length]}
    - {torch_dtype: float32}
    - {evaluation_strategy: "no"}
    - {warmup_ratio: 0.1}
    - {overwrite_output_dir: true}
    - {group_by_length: true}
    - {_on: dpo, max_prompt_length: 64}
    - {_on: dpo, rpo_alpha: 1.0}
    - {_on: grpo, vllm_device: auto}
  unknown-key:
    - {_on: lora, lora_rank: 8}
    - {_on: dpo, dpo_beta: 0.1}
    - {dataset_mixer: {data: 1.0}}
  command-form:
    - {_style: flags, _words: [--gradient-accumulation-steps, "2"]}
    - {_style: flags, _words: [--logging_st, "1"]}
    - {_style: flags, _words: [--weight_dec, "0.1"]}
    - {_style: flags, _words: [--no_gradient_checkpointing]}
    - {_style: flags, _words: [--num_processes, "1"]}
    - {_style: flags, _words: [--config, missing.yaml]}
    - {_style: flags, _command: trl orpo}
    - {_style: config, learning_rate: "2e-5"}
    - {_style: config, _text: "eval_strategy: no\n"}
    - {_style: config, env: {MY_VARIABLE: 1}}
    - {_style: config, _on: grpo, reward_funcs: think_format_reward}
  value:
    - {dtype: bf16}
    - {attn_implementation: flash_attn}
    - {attn_implementation: eager}
    - {eos_token: <|eot_id|>}
    - {eos_token: <|im_end|>}
    - {loss_type: dft}
    - {loss_type: sigmoid}
    - {optim: adamw}
    - {lr_scheduler_type: cosine_with_min_lr}
    - {resume_from_checkpoint: out/checkpoint-500}
    - {_on: lora, lora_target_modules: [c_attn]}
    - {_on: lora, lora_target_modules: [all-linear]}
    - {_on: lora, lora_target_modules: ["q_proj,v_proj"]}
    - {_on: lora, lora_task_type: CAUSAL}
    - {_on: dpo, loss_type: [simpo]}
    - {_on: dpo, loss_type: [ipo]}
    - {_on: grpo, loss_type: dr_grpo}
    - {_on: grpo, loss_type: gspo}
    - {_on: [grpo, rloo], reward_funcs: [format_reward]}
  dataset:
    - {_drop: [dataset_name]}
    - {dataset_name: ./data/train.jsonl}
    - {dataset_name: ./datasets/mine}
    - {dataset_train_split: train_sft}
    - {dataset_config: main}
    - {eval_strategy: steps, eval_steps: 1}
    - {eval_strategy: steps, eval_steps: 1, data/test.jsonl: "@messages.jsonl"}
    - {eval_strategy: epoch, data/validation.jsonl: "@messages.jsonl"}
    - {eval_strategy: epoch, dataset_test_split: validation, data/validation.jsonl: "@messages.jsonl"}
    - {data/train.jsonl: "@alpaca.jsonl"}
    - {data/train.jsonl: "@sharegpt.jsonl"}
    - {data/train.jsonl: "@content.jsonl"}
    - {data/train.jsonl: "@content.jsonl", dataset_text_field: content}
    - {data/train.jsonl: "@chat-prompt-plain-completion.jsonl"}
    - {data/train.jsonl: null, data/train.csv: "@text.csv"}
    - {data/train.jsonl: null, data/mine.json: "@messages.json"}
    - {_style: config, _drop: [dataset_name], datasets: [{path: json, data_files: data/train.jsonl}]}
    - {_on: dpo, data/train.jsonl: "@pairs-no-rejected.jsonl"}
    - {_on: dpo, data/train.jsonl: "@chat-pairs-no-prompt.jsonl"}
    - {_on: kto, data/train.jsonl: "@pairs.jsonl"}
    - {_on: kto, data/train.jsonl: "@prompt-completion.jsonl"}
    - {_on: reward, data/train.jsonl: "@text-labelled.jsonl"}
    - {_on: [grpo, rloo], data/train.jsonl: "@question-answer.jsonl"}
    - {_on: grpo, data/train.jsonl: "@prompt.jsonl"}
  contradiction:
    - {_on: lora, load_in_4bit: true, load_in_8bit: true}
    - {load_in_4bit: true}
    - {assistant_only_loss: true, data/train.jsonl: "@text.jsonl"}
    - {load_best_model_at_end: true}
    - {fp16: true, bf16: true}
    - {dataloader_prefetch_factor: 2}
    - {_on: dpo, loss_type: [sigmoid, hinge], loss_weights: [1.0]}
    - {_on: dpo, sync_ref_model: true, precompute_ref_log_probs: true}
    - {_on: dpo, sync_ref_model: true, use_peft: true}
    - {_on: kto, per_device_train_batch_size: 1}
    - {_on: [grpo, rloo], _drop: [reward_funcs]}
    - {_on: [grpo, rloo], reward_weights: [0.5, 0.5]}
    - {_on: grpo, generation_batch_size: 4, steps_per_generation: 2}
    - {_on: grpo, num_generations: 1}
  divisibility:
    - {_on: [grpo, rloo], num_generations: 3}
    - {_on: grpo, _drop: [num_generations]}
    - {_on: [grpo, rloo], num_generations: 4, gradient_accumulation_steps: 2}
    - {_on: grpo, generation_batch_size: 3}
    - {_on: grpo, generation_batch_size: 6, num_generations: 3}
    - {_on: grpo, eval_strategy: steps, per_device_eval_batch_size: 3, data/test.jsonl: "@chat-prompt.jsonl"}
    - {eval_strategy: steps, eval_steps: 2, save_steps: 3, load_best_model_at_end: true, data/test.jsonl: "@messages.jsonl"}
  package:
    - {_on: lora, load_in_4bit: true}
    - {attn_implementation: flash_attention_2}
    - {use_liger_kernel: true}
    - {report_to: wandb}
    - {report_to: tensorboard}
    - {optim: galore_adamw, optim_target_modules: [mlp]}
    - {deepspeed: ./ds.json, ./ds.json: {zero_optimization: {stage: 2}, train_batch_size: auto}}
    - {_on: grpo, use_vllm: true, vllm_mode: colocate}
    - {_on: grpo, reward_funcs: [accuracy_reward]}
  unusual:
    - {packing: true}
    - {padding_free: true}
    - {assistant_only_loss: true}
    - {dataset_streaming: true}
    - {neftune_noise_alpha: 5, optim: adafactor}
    - {lr_scheduler_type: cosine_with_min_lr, lr_scheduler_kwargs: {min_lr_rate: 0.1}}
    - {lora_r: 64, lora_alpha: 128}
    - {_on: lora, use_dora: true, use_rslora: true}
    - {_on: lora, completion_only_loss: false}
    - {_on: dpo, use_peft: true, precompute_ref_log_probs: true}
    - {_on: reward, use_peft: true, lora_task_type: SEQ_CLS}
    - {_on: grpo, beta: 0.04, use_peft: true}
