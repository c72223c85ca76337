# accelerate launch recipes/train_gru.py --config recipes/thesis/6.1g.yaml
#
# Table 6.1 (g): as (b), on SNIPS.
base: 6.1b.yaml
data: snips
output_dir: out/thesis/6.1g
