# accelerate launch recipes/train_gru.py --config recipes/thesis/6.1e.yaml
#
# Table 6.1 (e): (c) with mutual information between the meaning and the sentence.
base: 6.1d.yaml
mi_level: sentence
output_dir: out/thesis/6.1e
