# accelerate launch recipes/train_gru.py --config recipes/thesis/5.1b.yaml
#
# Table 5.1 (b): the best row of table 4.1.
base: 4.1b.yaml
output_dir: out/thesis/5.1b
