# accelerate launch recipes/finetune_gpt2.py --config recipes/sizes/xl-de.yaml
#
# GPT-2 XL in 16 GB, De-Training (thesis, table 8.2). LoRA, activation checkpointing, and each batch of 32 in two halves.
data: atis
model: openai-community/gpt2-xl
scheme: de
tagger: none
lora: true
num_train_epochs: 4
per_device_train_batch_size: 16
gradient_accumulation_steps: 2
activation_checkpointing: true
output_dir: out/xl-de
