# accelerate launch recipes/train_gru.py --config recipes/thesis/4.1a.yaml
#
# Table 4.1 (a): the multi-label pair, trained separately.
base: shared.yaml
data: e2e
pair: multilabel
max_pieces: 500
per_device_train_batch_size: 64
output_dir: out/thesis/4.1a
