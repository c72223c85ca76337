# accelerate launch recipes/train_gru.py --config recipes/thesis/4.1d.yaml
#
# Table 4.1 (d): the thesis's lambda of 0.001.
base: 4.1b.yaml
duality_weight: 1.6e-5
output_dir: out/thesis/4.1d
