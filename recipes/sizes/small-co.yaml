# accelerate launch recipes/finetune_gpt2.py --config recipes/sizes/small-co.yaml
#
# GPT-2 small in 16 GB, Co-Training (thesis, table 8.2).
base: small-de.yaml
scheme: co
tagger: none
output_dir: out/small-co
