# dualft evaluate --config recipes/thesis/7.1h.yaml
#
# Table 7.1: the joint baseline, with dual inference using alpha = beta = 0.5.
base: 7.1g.yaml
alpha: 0.5
beta: 0.5
output_dir: out/thesis/7.1h
