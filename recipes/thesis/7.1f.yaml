# dualft evaluate --config recipes/thesis/7.1f.yaml
#
# Table 7.1: dual supervised learning, with dual inference using the tuned alpha and beta.
base: 7.1d.yaml
alpha: null
beta: null
output_dir: out/thesis/7.1f
