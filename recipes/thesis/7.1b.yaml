# dualft evaluate --config recipes/thesis/7.1b.yaml
#
# Table 7.1: the iterative baseline, with dual inference using alpha = beta = 0.5.
base: 7.1a.yaml
alpha: 0.5
beta: 0.5
output_dir: out/thesis/7.1b
