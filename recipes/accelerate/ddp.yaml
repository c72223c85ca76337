# accelerate launch --config_file recipes/accelerate/ddp.yaml recipes/finetune_gpt2.py --data atis --output_dir out/atis
#
# Each process holds a full copy of the model. Without GPUs the processes run on the CPU: accelerate's MULTI_CPU would need MPI.
# dualft chooses the precision for the hardware. --num_processes overrides the number below.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 2
main_process_ip: 127.0.0.1
mixed_precision: "no"
