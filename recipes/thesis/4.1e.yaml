# accelerate launch recipes/train_gru.py --config recipes/thesis/4.1e.yaml
#
# Table 4.1 (e): without MADE. The labels are assumed to be independent.
base: 4.1b.yaml
frame_marginal: independent
output_dir: out/thesis/4.1e
