# accelerate launch recipes/train_gru.py --config recipes/thesis/5.1a.yaml
#
# Table 5.1 (a): the baseline of table 4.1.
base: 4.1a.yaml
output_dir: out/thesis/5.1a
