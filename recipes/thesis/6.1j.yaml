# accelerate launch recipes/train_gru.py --config recipes/thesis/6.1j.yaml
#
# Table 6.1 (j): as (e), on SNIPS.
base: 6.1e.yaml
data: snips
output_dir: out/thesis/6.1j
