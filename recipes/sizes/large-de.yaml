# accelerate launch recipes/finetune_gpt2.py --config recipes/sizes/large-de.yaml
#
# GPT-2 large in 16 GB, De-Training (thesis, table 8.2). LoRA, and each batch of 32 in two halves.
data: atis
model: openai-community/gpt2-large
scheme: de
tagger: none
lora: true
num_train_epochs: 4
per_device_train_batch_size: 16
gradient_accumulation_steps: 2
output_dir: out/large-de
