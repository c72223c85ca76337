# accelerate launch recipes/train_gru.py --config recipes/thesis/6.1d.yaml
#
# Table 6.1 (d): (c) with mutual information between the meaning and each word.
base: 6.1c.yaml
method: mi
mi_level: word
mi_weight: 1
output_dir: out/thesis/6.1d
