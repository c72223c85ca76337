# accelerate launch recipes/train_gru.py --config recipes/thesis/6.1h.yaml
#
# Table 6.1 (h): as (c), on SNIPS.
base: 6.1c.yaml
data: snips
output_dir: out/thesis/6.1h
