# dualft evaluate --config recipes/thesis/7.3g.yaml
#
# Table 7.3: the joint baseline, with beam search and no reranking.
# First train 6.1m.yaml, and tune it as in docs/thesis.md#recipes.
model: out/thesis/6.1m
data: e2e
unchecked: true
num_beams: 20
rerank: true
alpha: 1
beta: 0
output_dir: out/thesis/7.3g
