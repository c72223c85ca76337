# dualft evaluate --config recipes/thesis/7.1i.yaml
#
# Table 7.1: the joint baseline, with dual inference using the tuned alpha and beta.
base: 7.1g.yaml
alpha: null
beta: null
output_dir: out/thesis/7.1i
