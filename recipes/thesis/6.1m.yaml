# accelerate launch recipes/train_gru.py --config recipes/thesis/6.1m.yaml
#
# Table 6.1 (m): as (c), on E2E.
base: 6.1c.yaml
data: e2e
output_dir: out/thesis/6.1m
