# dualft evaluate --config recipes/thesis/7.2a.yaml
#
# Table 7.2: the iterative baseline, with beam search and no reranking.
# First train 6.1f.yaml, and tune it as in docs/thesis.md#recipes.
model: out/thesis/6.1f
data: snips
unchecked: true
num_beams: 20
rerank: true
alpha: 1
beta: 0
output_dir: out/thesis/7.2a
