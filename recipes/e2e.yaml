# accelerate launch recipes/finetune_gpt2.py --config recipes/e2e.yaml
#
# GPT-2 small, De-Training, one checkpoint for both directions. Every other setting is at its default.
data: e2e
model: openai-community/gpt2
output_dir: out/e2e
