# accelerate launch recipes/train_gru.py --config recipes/thesis/6.1a.yaml
#
# Table 6.1 (a): the GRU slot tagger and the attention generator on ATIS, trained separately.
base: shared.yaml
data: atis
pair: tagger
max_pieces: 1000
teacher_forcing: 0.9
per_device_train_batch_size: 48
output_dir: out/thesis/6.1a
