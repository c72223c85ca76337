# accelerate launch recipes/finetune_gpt2.py --config recipes/sizes/xl-co.yaml
#
# GPT-2 XL in 16 GB, Co-Training (thesis, table 8.2).
base: xl-de.yaml
scheme: co
tagger: none
output_dir: out/xl-co
