# accelerate launch recipes/train_gru.py --config recipes/thesis/6.1o.yaml
#
# Table 6.1 (o): as (e), on E2E.
base: 6.1e.yaml
data: e2e
output_dir: out/thesis/6.1o
