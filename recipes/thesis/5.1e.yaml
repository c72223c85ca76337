# accelerate launch recipes/train_gru.py --config recipes/thesis/5.1e.yaml
#
# Table 5.1 (e): the parser outputs its distribution.
base: 5.1c.yaml
frame_joint: distribution
output_dir: out/thesis/5.1e
