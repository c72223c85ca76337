# accelerate launch recipes/finetune_gpt2.py --config recipes/sizes/small-de.yaml
#
# GPT-2 small in 16 GB, De-Training (thesis, table 8.2). Full finetuning.
data: atis
model: openai-community/gpt2
scheme: de
tagger: none
output_dir: out/small-de
