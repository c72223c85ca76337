# accelerate launch recipes/finetune_gpt2.py --config recipes/sizes/medium-co.yaml
#
# GPT-2 medium in 16 GB, Co-Training (thesis, table 8.2).
base: medium-de.yaml
scheme: co
tagger: none
output_dir: out/medium-co
