# accelerate launch recipes/train_gru.py --config recipes/thesis/5.1k.yaml
#
# Table 5.1 (k): (f) with REINFORCE on the intermediate output, rewarded by the language model, or MADE.
base: 5.1f.yaml
reward: marginals
reward_at: middle
nlu_reward_weight: 5e-5
nlg_reward_weight: 1e-5
text_marginal: rnn
frame_marginal: made
output_dir: out/thesis/5.1k
