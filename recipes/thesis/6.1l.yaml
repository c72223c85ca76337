# accelerate launch recipes/train_gru.py --config recipes/thesis/6.1l.yaml
#
# Table 6.1 (l): as (b), on E2E.
base: 6.1b.yaml
data: e2e
output_dir: out/thesis/6.1l
