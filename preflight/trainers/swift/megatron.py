"""The keys that only Megatron-SWIFT has. Its jobs are read, and are a gap as a whole."""

from __future__ import annotations

from preflight.job.formats.keys import alias, read_elsewhere

MEGATRON_KEYS = (
    alias("micro_batch_size", "batch_size"),
    *read_elsewhere("colocate_groups rollout teacher train"),  # the sections of a config for Ray
    *read_elsewhere("""
        account_for_embedding_in_pipeline_split account_for_loss_in_pipeline_split accumulate_allreduce_grads_in_fp32
        activation_func_clamp_value adam_eps adapter_load add_qkv_bias align_grad_reduce align_param_gather
        apply_dsa_kernel_fusion apply_query_key_layer_scaling apply_rope_fusion apply_wd_to_qk_layernorm architectures
        async_save attention_backend attention_dropout attention_softmax_in_fp32 auto_detect_ckpt_format batch_p2p_comm
        bias_activation_fusion bias_dropout_fusion bridge_backend calculate_KL calculate_per_token_loss
        ckpt_assume_constant_structure ckpt_format ckpt_fully_parallel_load clip_grad cp_comm_type cp_partition_mode
        cross_entropy_fusion_impl cross_entropy_loss_fusion csa_dense_mode data_parallel_random_init
        data_parallel_sharding_strategy data_sharding dataloader_type decoder_first_pipeline_num_layers
        decoder_last_pipeline_num_layers deterministic_mode disable_bias_linear dist_ckpt_optim_fully_reshardable
        dist_ckpt_save_pre_mcore_014 distrib_optim_fully_reshardable_mem_efficient distributed_backend
        distributed_timeout_minutes dsa_indexer_loss_coeff dsa_indexer_use_sparse_loss end_weight_decay
        engram_tokenizer_map eval_interval eval_iters exit_on_missing_checkpoint exp_avg_dtype exp_avg_sq_dtype
        expert_tensor_parallel_size extra_megatron_kwargs f_divergence_type ffn_hidden_size finetune fp4_format
        fp4_param_gather fp4_recipe fp8_amax_compute_algo fp8_amax_history_len fp8_format fp8_param_gather fp8_recipe
        global_batch_size glu_linear_offset gradient_accumulation_fusion group_query_attention hidden_dropout
        hidden_size initialize_embedding kv_channels kv_lora_rank language_model_only layer_types linear_conv_kernel_dim
        linear_decoupled_in_proj linear_key_head_dim linear_num_key_heads linear_num_value_heads linear_value_head_dim
        llm_architectures load load_safetensors log_interval log_memory_to_tensorboard log_params_norm log_throughput
        log_timers_to_tensorboard log_validation_ppl_to_tensorboard logging_leval logging_level lr lr_decay_iters
        lr_decay_style lr_warmup_fraction lr_warmup_init lr_warmup_iters lr_wsd_decay_iters lr_wsd_decay_style
        main_grads_dtype main_params_dtype manual_gc manual_gc_eval manual_gc_interval manual_gc_steps
        masked_softmax_fusion max_position_embeddings mcore_adapter mcore_model mcore_ref_adapter mcore_ref_model
        megatron_extra_kwargs merge_lora mhc_recompute_layer_num microbatch_group_size_per_virtual_pipeline_stage
        microbatch_group_size_per_vp_stage min_lr mlp_padding_free moe_apply_probs_on_input moe_aux_loss_coeff
        moe_enable_deepep moe_expert_capacity_factor moe_ffn_hidden_size moe_grouped_gemm moe_layer_freq
        moe_layer_recompute moe_pad_expert_input_to_capacity moe_permute_fusion moe_router_bias_update_rate
        moe_router_dtype moe_router_enable_expert_bias moe_router_group_topk moe_router_load_balancing_type
        moe_router_num_groups moe_router_pre_softmax moe_router_score_function moe_router_topk
        moe_router_topk_scaling_factor moe_shared_expert_intermediate_size moe_shared_expert_overlap
        moe_token_dispatcher_type moe_token_drop_policy moe_z_loss_coeff mrope_interleaved mrope_section
        mtp_decoder_input_detach mtp_loss_scaling_factor mtp_num_layers mtp_shared_weights multi_latent_attention
        muon_coefficient_type muon_extra_scale_factor muon_fp32_matmul_prec muon_lr muon_min_lr muon_momentum
        muon_num_ns_steps muon_scalar_optimizer muon_scale_mode muon_split_qkv muon_tp_mode muon_use_nesterov
        nccl_comm_warmup no_bias_dropout_fusion no_bias_swiglu_fusion no_create_attention_mask_in_dataloader
        no_data_sharding no_gradient_accumulation_fusion no_initialization no_load_optim no_load_rng
        no_log_learning_rate_to_tensorboard no_masked_softmax_fusion no_rope_freq no_rope_fusion no_save_optim
        no_save_rng norm_epsilon normalization num_attention_heads num_experts num_layers
        num_layers_per_virtual_pipeline_stage num_query_groups num_virtual_stages_per_pipeline_rank num_workers
        offload_bridge optimizer_cpu_offload optimizer_cuda_graph optimizer_offload_fraction
        original_max_position_embeddings overlap_grad_reduce overlap_p2p_comm overlap_param_gather
        overlap_param_gather_with_optimizer_step padded_vocab_size partial_rotary_factor perform_initialization
        pipeline_model_parallel_layout position_embedding_type q_lora_rank qk_head_dim qk_l2_norm qk_layernorm
        qk_pos_emb_head_dim quick_geglu recompute_granularity recompute_method recompute_modules recompute_num_layers
        ref_adapter_load ref_load rotary_base rotary_interleaved rotary_percent router_replay_mode save save_interval
        save_missing_weights save_retain_interval seq_length sequence_packing_scheduler sequence_parallel sgd_momentum
        skip_megatron_init softmax_type start_weight_decay strict_fsdp_dtensor_load swiglu te_rng_tracker
        tensorboard_dir tensorboard_log_interval tensorboard_queue_size tp_comm_overlap train_iters transformer_impl
        untie_embeddings_and_output_weights use_cpu_initialization use_distributed_optimizer use_flash_attn
        use_fused_mhc use_megatron_fsdp use_persistent_ckpt_worker use_precision_aware_optimizer use_shared_expert_gate
        virtual_pipeline_model_parallel_size vit_attn_impl vit_gradient_checkpointing_kwargs wandb_exp_name
        wandb_project wandb_save_dir weight_decay_incr_style window_attn_skip_freq window_size
    """),
)
