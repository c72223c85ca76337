# accelerate launch recipes/train_gru.py --config recipes/thesis/6.1n.yaml
#
# Table 6.1 (n): as (d), on E2E.
base: 6.1d.yaml
data: e2e
output_dir: out/thesis/6.1n
