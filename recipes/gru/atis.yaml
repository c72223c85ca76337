# accelerate launch recipes/train_gru.py --config recipes/gru/atis.yaml
#
# The best-scoring GRU recipe for ATIS. Every other setting is at its default.
data: atis
output_dir: out/atis-gru
