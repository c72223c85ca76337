# accelerate launch recipes/train_gru.py --config recipes/thesis/6.1k.yaml
#
# Table 6.1 (k): as (a), on E2E.
base: 6.1a.yaml
data: e2e
output_dir: out/thesis/6.1k
