#pragma once

#include <string>
#include <string_view>

// The keys that each section of a DeepSpeed config may have, as words apart.
namespace partita {

// As of DeepSpeed 0.19, with the spellings that it has dropped.
constexpr std::string_view kTopKeys = R"(
  activation_checkpointing aio amp autotuning bf16 bfloat16 checkpoint comet comms_logger communication_data_type
  compile compression_training csv_monitor curriculum_learning data_efficiency data_types dataloader_drop_last
  disable_allgather dump_state eigenvalue elasticity expert_parallel flops_profiler fp16 fp32_allreduce
  gradient_accumulation_steps gradient_allreduce_op gradient_clipping gradient_predivide_factor graph_harvesting
  hybrid_engine log_level managed_gradient_accumulation memory_breakdown nebula optimizer pipeline
  prescale_gradients progressive_layer_drop scheduler seq_parallel_communication_data_type sparse_attention
  sparse_gradients steps_per_print tensor_parallel tensorboard timers torch_autocast train_batch_size
  train_micro_batch_size_per_gpu use_data_before_expert_parallelism vocabulary_size wall_clock_breakdown wandb
  weight_quantization zero_allow_untested_optimizer zero_force_ds_cpu_optimizer zero_optimization
  allgather_size datastates_ckpt quantize_training)";
constexpr std::string_view kZeroKeys = R"(
  allgather_bucket_size allgather_partitions allgather_sequential contiguous_gradients cpu_offload cpu_offload_param
  cpu_offload_params cpu_offload_use_pin_memory elastic_checkpoint enable_sanity_checks
  gather_16bit_weights_on_model_save ignore_unused_parameters leaf_module legacy_stage1 load_from_fp32_weights
  log_trace_cache_warnings max_live_parameters max_reuse_distance memory_efficient_linear
  mics_hierarchical_params_gather mics_shard_size model_persistence_threshold module_granularity_threshold
  offload_optimizer offload_param overlap_comm override_module_apply param_persistence_threshold
  pipeline_loading_checkpoint prefetch_bucket_size reduce_bucket_size reduce_scatter round_robin_gradients
  save_muon_momentum_buffer_in_memory stage stage3_allgather_sequential stage3_gather_16bit_weights_on_model_save
  stage3_gather_fp16_weights_on_model_save stage3_max_live_parameters stage3_max_reuse_distance
  stage3_model_persistence_threshold stage3_module_granularity_threshold stage3_param_persistence_threshold
  stage3_prefetch_bucket_size stage3_use_all_reduce_for_fetch_params sub_group_size use_all_reduce_for_fetch_params
  use_multi_rank_bucket_allreduce zenflow zero_hpz_partition_size zero_quantized_gradients
  zero_quantized_nontrainable_weights zero_quantized_weights zeropp_loco_param)";
// Of fp16 and bf16 together, since people copy one section into the other.
constexpr std::string_view kPrecisionKeys = R"(
  auto_cast bf16_master_weights_and_grads bf16_optimizer_states check_grad_overflow consecutive_hysteresis enabled
  fp16_master_weights_and_grads fp16_opt_level hysteresis immediate_grad_update initial_scale_power loss_scale
  loss_scale_window min_loss_scale opt_level)";
constexpr std::string_view kOffloadParamKeys = "buffer_count buffer_size device max_in_cpu nvme_path pin_memory";
constexpr std::string_view kOffloadOptimizerKeys = R"(
  buffer_count cpuadam_cores_perc device fast_init nvme_path pin_memory pipeline pipeline_read pipeline_write ratio
  super_offload)";
constexpr std::string_view kAioKeys =
    "block_size intra_op_parallelism overlap_events queue_depth single_submit thread_count use_gds";
constexpr std::string_view kParameterKeys = R"(
  adam_w_mode amsgrad betas bias_correction eps foreach fp32_optimizer_states fused lr max_grad_norm set_grad_none
  torch_adam weight_decay)";
constexpr std::string_view kSchedulerKeys = R"(
  cos_min_ratio last_batch_iteration total_num_steps warmup_max_lr warmup_min_lr warmup_min_ratio warmup_num_steps
  warmup_type)";

// The sections that have `key`, as "in zero_optimization" or "at the top level". Empty if none has.
std::string place_in_deepspeed_config(std::string_view key);

}  // namespace partita
