# accelerate launch recipes/train_gru.py --config recipes/thesis/5.1h.yaml
#
# Table 5.1 (h): as (g), with REINFORCE on the reconstructed output.
base: 5.1g.yaml
reward_at: end
output_dir: out/thesis/5.1h
