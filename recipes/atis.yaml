# accelerate launch recipes/finetune_gpt2.py --config recipes/atis.yaml
#
# GPT-2 small, De-Training, one checkpoint for both directions. Every other setting is at its default.
data: atis
model: openai-community/gpt2
output_dir: out/atis
