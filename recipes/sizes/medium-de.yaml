# accelerate launch recipes/finetune_gpt2.py --config recipes/sizes/medium-de.yaml
#
# GPT-2 medium in 16 GB, De-Training (thesis, table 8.2). LoRA.
data: atis
model: openai-community/gpt2-medium
scheme: de
tagger: none
lora: true
num_train_epochs: 4
output_dir: out/medium-de
