# accelerate launch recipes/train_gru.py --config recipes/thesis/5.1f.yaml
#
# Table 5.1 (f): both models output their distributions.
base: 5.1c.yaml
text_joint: distribution
frame_joint: distribution
output_dir: out/thesis/5.1f
