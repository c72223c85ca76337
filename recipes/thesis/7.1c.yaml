# dualft evaluate --config recipes/thesis/7.1c.yaml
#
# Table 7.1: the iterative baseline, with dual inference using the tuned alpha and beta.
base: 7.1a.yaml
alpha: null
beta: null
output_dir: out/thesis/7.1c
