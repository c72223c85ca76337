# accelerate launch recipes/train_gru.py --config recipes/thesis/5.1g.yaml
#
# Table 5.1 (g): (f) with REINFORCE on the intermediate output, rewarded by the reconstruction likelihood.
base: 5.1f.yaml
reward: reconstruction
reward_at: middle
nlu_reward_weight: 1e-3
nlg_reward_weight: 1e-4
output_dir: out/thesis/5.1g
