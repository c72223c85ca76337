# accelerate launch recipes/train_gru.py --config recipes/thesis/4.1b.yaml
#
# Table 4.1 (b): dual supervised learning. The thesis's lambda of 0.1 is for a batch's summed loss, so 0.1 / 64 here.
base: 4.1a.yaml
method: dsl
duality_weight: 1.6e-3
text_marginal: rnn
frame_marginal: made
output_dir: out/thesis/4.1b
