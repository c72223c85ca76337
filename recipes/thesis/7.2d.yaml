# dualft evaluate --config recipes/thesis/7.2d.yaml
#
# Table 7.2: dual supervised learning, with beam search and no reranking.
# First train 6.1g.yaml, and tune it as in docs/thesis.md#recipes.
model: out/thesis/6.1g
data: snips
unchecked: true
num_beams: 20
rerank: true
alpha: 1
beta: 0
output_dir: out/thesis/7.2d
