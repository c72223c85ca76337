# accelerate launch recipes/train_gru.py --config recipes/thesis/5.1c.yaml
#
# Table 5.1 (c): joint training, with the straight-through estimator at both interfaces between the models.
base: 4.1a.yaml
method: joint
cycle_weight: 1
cycles_from: 0
text_joint: straight_through
frame_joint: straight_through
output_dir: out/thesis/5.1c
