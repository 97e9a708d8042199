# mutations.py says what the keys mean. A kind says how a mutation was made; only its run says whether it fails.
config_word: train.yaml
override: switch
styles: [config, config, mixed]
common:
  _command: axolotl train
  base_model: Qwen/Qwen2.5-0.5B-Instruct
  datasets: [{path: data/train.jsonl, type: alpaca}]
  sequence_len: 256
  micro_batch_size: 2
  gradient_accumulation_steps: 1
  learning_rate: 0.0001
  optimizer: adamw_torch
  max_steps: 2
  bf16: false
  fp16: false
  output_dir: out
  data/train.jsonl: "@alpaca.jsonl"
bases:
  lora: &lora
    adapter: lora
    lora_r: 8
    lora_alpha: 16
    lora_dropout: 0.05
    lora_target_linear: true
    lora_mlp_kernel: false  # or axolotl turns on LoRA kernels that need a GPU
  full: {}
  chat: {<<: *lora, datasets: [{path: data/train.jsonl, type: chat_template}], data/train.jsonl: "@messages.jsonl"}
  dpo: {<<: *lora, rl: dpo, datasets: [{path: data/train.jsonl, type: chatml.intel}], data/train.jsonl: "@orca-pairs.jsonl"}
  kto:
    <<: *lora
    rl: kto
    remove_unused_columns: false
    datasets: [{path: data/train.jsonl, type: chatml.ultra}]
    data/train.jsonl: "@labelled.jsonl"
  grpo:
    <<: *lora
    rl: grpo
    trl: &grpo {reward_funcs: [trl.rewards.think_format_reward], num_generations: 2, max_completion_length: 8}
    datasets: [{path: data/train.jsonl, split: train}]
    data/train.jsonl: "@chat-prompt.jsonl"
classes:
  lora: &all ["axolotl.utils.schemas.config:AxolotlInputConfig"]
  full: *all
  chat: *all
  dpo: *all
  kto: *all
  grpo: *all
registries: {}

mutations:
  renamed-key:
    - {max_packed_sequence_len: 256}
    - {rope_scaling: {type: linear, factor: 2.0}}
    - {noisy_embedding_alpha: 5}
    - {evaluation_strategy: "no"}
    - {_on: dpo, dpo_beta: 0.1}
    - {model_name_or_path: Qwen/Qwen2.5-0.5B-Instruct, _drop: [base_model]}
    - {save_safetensors: false}
    - {sdp_attention: true}
    - {attn_implementation: sdpa}
  unknown-key:
    - {_style: config, lora_rank: 8}
    - {_style: config, num_train_epochs: 1, strict: true}
    - {_style: mixed, per_device_train_batch_size: 2}
  command-form:
    - {_words: [--learning_rate, "0.0002"]}
    - {_words: [--learning-rate=2e-5]}
    - {_words: [--launcher, python]}
    - {_words: [--launcher, deepspeed]}
    - {_command: axolotl finetune}
    - {_command: python -m axolotl.cli.train}
    - {_command: accelerate launch -m axolotl.cli.train}
    - {_style: config, learning_rate: "2e-5"}
    - {_style: config, _text: "resume_from_checkpoint:\nwandb_project:\ndeepspeed:\n"}
    - {_style: config, _text: "special_tokens:\n\tpad_token: <|endoftext|>\n"}
    - {datasets: {path: data/train.jsonl, type: alpaca}}
    - {_style: config, lora_target_modules: "q_proj,v_proj", _drop: [lora_target_linear]}
  value:
    - {adapter: dora}
    - {optimizer: adamw}
    - {lr_scheduler: cosine_annealing}
    - {lr_scheduler: one_cycle}
    - {_on: chat, chat_template: qwen}
    - {_on: chat, chat_template: qwen_25}
    - {_on: chat, chat_template: chatml}
    - {model_type: QwenForCausalLM}
    - {model_type: AutoModelForCausalLM, tokenizer_type: AutoTokenizer}
    - {tokenizer_type: QwenTokenizer}
    - {lora_target_modules: [c_attn], _drop: [lora_target_linear]}
    - {lora_target_modules: [q_proj, v_proj], _drop: [lora_target_linear]}
    - {_drop: [lora_target_linear]}
    - {_drop: [learning_rate]}
    - {sequence_len: 8}
    - {plugins: [axolotl.integrations.liger.Liger]}
    - {lora_model_dir: ./out/adapter}
    - {_on: dpo, rl: ppo}
  dataset:
    - {_drop: [datasets]}
    - {datasets: [{path: ./data/missing.jsonl, type: alpaca}]}
    - {datasets: [{path: data/train.jsonl, type: alpacca}]}
    - {datasets: [{path: data/train.jsonl}]}
    - {datasets: [{path: data/train.jsonl, type: sharegpt}], data/train.jsonl: "@sharegpt.jsonl"}
    - {datasets: [{path: data/train.jsonl, type: completion}], data/train.jsonl: "@text.jsonl"}
    - {datasets: [{path: data/train.jsonl, type: completion}], data/train.jsonl: "@content.jsonl"}
    - {datasets: [{path: data/train.jsonl, type: completion, field: content}], data/train.jsonl: "@content.jsonl"}
    - {datasets: [{path: data, type: alpaca, split: test}]}
    - {datasets: [{path: data/train.jsonl, ds_type: json, type: alpaca, split: train}]}
    - {datasets: [{path: data/train.json, type: alpaca}], data/train.jsonl: null, data/train.json: "@alpaca.json"}
    - datasets: [{path: data/train.jsonl, type: {field_instruction: question, field_output: answer, format: "{instruction}", no_input_format: "{instruction}"}}]
      data/train.jsonl: "@question-answer.jsonl"
    - {data/train.jsonl: "@messages.jsonl"}
    - {data/train.jsonl: "@alpaca-no-input.jsonl"}
    - {_on: chat, data/train.jsonl: "@sharegpt.jsonl"}
    - _on: chat
      datasets: [{path: data/train.jsonl, type: chat_template, field_messages: conversations, message_property_mappings: {role: from, content: value}}]
      data/train.jsonl: "@sharegpt.jsonl"
    - {_on: dpo, data/train.jsonl: "@pairs.jsonl"}
    - {_on: dpo, datasets: [{path: data/train.jsonl, type: chat_template.default}], data/train.jsonl: "@messages-pairs.jsonl"}
    - {_on: dpo, datasets: [{path: data/train.jsonl, type: alpaca}]}
    - {_on: kto, data/train.jsonl: "@prompt-completion.jsonl"}
    - {_on: full, _drop: [datasets], pretraining_dataset: {path: data, type: pretrain}, data/train.jsonl: "@text.jsonl"}
  contradiction:
    - {batch_size: 4}
    - {_drop: [gradient_accumulation_steps]}
    - {warmup_steps: 1, warmup_ratio: 0.1}
    - {save_steps: 1, saves_per_epoch: 1}
    - {save_steps: 1, save_strategy: epoch}
    - {val_set_size: 0.25, eval_steps: 1, evals_per_epoch: 1}
    - {val_set_size: 0, eval_steps: 1}
    - {val_set_size: 0.25, test_datasets: [{path: data/train.jsonl, type: alpaca, split: train}]}
    - {adapter: qlora}
    - {adapter: qlora, load_in_8bit: true}
    - {_on: full, load_in_4bit: true}
    - {_on: [dpo, kto], sample_packing: true}
    - {_on: kto, _drop: [remove_unused_columns]}
    - {_on: chat, chat_template: jinja}
    - {tokens: [<new>]}
    - {early_stopping_patience: 2}
    - {neftune_noise_alpha: 0}
    - {_on: grpo, trl: {<<: *grpo, reward_weights: [0.5, 0.5]}}
  divisibility:
    - {val_set_size: 0.25, early_stopping_patience: 2, eval_steps: 2, save_steps: 3}
    - {val_set_size: 0.25, early_stopping_patience: 2, eval_steps: 1, save_steps: 2}
    - {_on: grpo, trl: {<<: *grpo, num_generations: 3}}
    - {_on: grpo, trl: {<<: *grpo, num_generations: 4}, gradient_accumulation_steps: 2}
  package:
    - {adapter: qlora, load_in_4bit: true}
    - {flash_attention: true}
    - {plugins: [axolotl.integrations.liger.LigerPlugin], liger_rms_norm: true}
    - {plugins: [axolotl.integrations.cut_cross_entropy.CutCrossEntropyPlugin]}
    - {deepspeed: ./ds.json, ./ds.json: {zero_optimization: {stage: 2}, train_batch_size: auto}}
    - {use_mlflow: true}
    - {use_tensorboard: true}
    - {optimizer: came_pytorch}
  unusual:
    - {peft_use_dora: true, peft_use_rslora: true}
    - {loraplus_lr_ratio: 16}
    - {val_set_size: 0.25, evals_per_epoch: 1, saves_per_epoch: 1}
    - {test_datasets: [{path: data/train.jsonl, type: alpaca, split: train}], eval_steps: 1}
    - {tokens: [<new>], lora_modules_to_save: [embed_tokens, lm_head]}
    - {special_tokens: {pad_token: <|endoftext|>}}
    - {gradient_checkpointing: true, gradient_checkpointing_kwargs: {use_reentrant: false}}
    - {train_on_inputs: true, pad_to_sequence_len: true}
    - {batch_size: 4, _drop: [gradient_accumulation_steps]}
    - {neftune_noise_alpha: 5, optimizer: adafactor}
    - {_on: full, lora_r: 64}
    - {_on: full, unfrozen_parameters: [model.layers.1.mlp]}
    - {_on: dpo, rl: ipo}
