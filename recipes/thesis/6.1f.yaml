# accelerate launch recipes/train_gru.py --config recipes/thesis/6.1f.yaml
#
# Table 6.1 (f): as (a), on SNIPS.
base: 6.1a.yaml
data: snips
output_dir: out/thesis/6.1f
