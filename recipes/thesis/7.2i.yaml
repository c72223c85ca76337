# dualft evaluate --config recipes/thesis/7.2i.yaml
#
# Table 7.2: the joint baseline, with dual inference using the tuned alpha and beta.
base: 7.2g.yaml
alpha: null
beta: null
output_dir: out/thesis/7.2i
