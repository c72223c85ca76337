# accelerate launch recipes/train_gru.py --config recipes/thesis/5.1i.yaml
#
# Table 5.1 (i): (f) with REINFORCE on the intermediate output, rewarded by BLEU and ROUGE, or F1.
base: 5.1f.yaml
reward: metrics
reward_at: middle
nlu_reward_weight: 0.05
nlg_reward_weight: 0.05
output_dir: out/thesis/5.1i
