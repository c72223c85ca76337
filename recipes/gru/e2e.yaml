# accelerate launch recipes/train_gru.py --config recipes/gru/e2e.yaml
#
# The best-scoring GRU recipe for E2E. Every other setting is at its default.
data: e2e
output_dir: out/e2e-gru
