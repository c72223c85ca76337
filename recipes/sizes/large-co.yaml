# accelerate launch recipes/finetune_gpt2.py --config recipes/sizes/large-co.yaml
#
# GPT-2 large in 16 GB, Co-Training (thesis, table 8.2).
base: large-de.yaml
scheme: co
tagger: none
output_dir: out/large-co
