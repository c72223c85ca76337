# dualft evaluate --config recipes/thesis/7.3i.yaml
#
# Table 7.3: the joint baseline, with dual inference using the tuned alpha and beta.
base: 7.3g.yaml
alpha: null
beta: null
output_dir: out/thesis/7.3i
