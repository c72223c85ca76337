# accelerate launch recipes/train_gru.py --config recipes/thesis/5.1l.yaml
#
# Table 5.1 (l): as (k), with REINFORCE on the reconstructed output.
base: 5.1k.yaml
reward_at: end
output_dir: out/thesis/5.1l
