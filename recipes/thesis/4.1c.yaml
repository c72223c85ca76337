# accelerate launch recipes/train_gru.py --config recipes/thesis/4.1c.yaml
#
# Table 4.1 (c): the thesis's lambda of 0.01.
base: 4.1b.yaml
duality_weight: 1.6e-4
output_dir: out/thesis/4.1c
