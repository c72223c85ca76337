# accelerate launch recipes/train_gru.py --config recipes/thesis/6.1i.yaml
#
# Table 6.1 (i): as (d), on SNIPS.
base: 6.1d.yaml
data: snips
output_dir: out/thesis/6.1i
