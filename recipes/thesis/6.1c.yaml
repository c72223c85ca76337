# accelerate launch recipes/train_gru.py --config recipes/thesis/6.1c.yaml
#
# Table 6.1 (c): joint training, in which the models exchange discrete frames and sentences.
base: 6.1a.yaml
method: joint
cycle_weight: 1
cycles_from: 0
output_dir: out/thesis/6.1c
