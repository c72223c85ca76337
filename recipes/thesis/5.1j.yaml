# accelerate launch recipes/train_gru.py --config recipes/thesis/5.1j.yaml
#
# Table 5.1 (j): as (i), with REINFORCE on the reconstructed output.
base: 5.1i.yaml
reward_at: end
output_dir: out/thesis/5.1j
