# accelerate launch recipes/train_gru.py --config recipes/gru/snips.yaml
#
# The best-scoring GRU recipe for SNIPS. Every other setting is at its default.
data: snips
output_dir: out/snips-gru
