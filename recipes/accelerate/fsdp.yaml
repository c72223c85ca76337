# accelerate launch --config_file recipes/accelerate/fsdp.yaml recipes/finetune_gpt2.py --model openai-community/gpt2-xl --output_dir out/xl
#
# The weights, gradients and optimizer state are sharded across the GPUs. --num_processes overrides the number below.
compute_environment: LOCAL_MACHINE
distributed_type: FSDP
num_machines: 1
num_processes: 2
main_process_ip: 127.0.0.1
mixed_precision: "no"
fsdp_config:
  fsdp_version: 2
  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP
  fsdp_reshard_after_forward: true
  fsdp_state_dict_type: FULL_STATE_DICT
  fsdp_cpu_ram_efficient_loading: false
  fsdp_offload_params: false
  fsdp_activation_checkpointing: false
