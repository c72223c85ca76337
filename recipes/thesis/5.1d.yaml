# accelerate launch recipes/train_gru.py --config recipes/thesis/5.1d.yaml
#
# Table 5.1 (d): the generator outputs its distribution.
base: 5.1c.yaml
text_joint: distribution
output_dir: out/thesis/5.1d
