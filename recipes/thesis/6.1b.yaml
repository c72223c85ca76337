# accelerate launch recipes/train_gru.py --config recipes/thesis/6.1b.yaml
#
# Table 6.1 (b): dual supervised learning. Slot values are free text, so the masked frame model replaces MADE.
base: 6.1a.yaml
method: dsl
duality_weight: 2e-3
text_marginal: rnn
frame_marginal: masked
output_dir: out/thesis/6.1b
