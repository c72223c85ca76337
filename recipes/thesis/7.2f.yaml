# dualft evaluate --config recipes/thesis/7.2f.yaml
#
# Table 7.2: dual supervised learning, with dual inference using the tuned alpha and beta.
base: 7.2d.yaml
alpha: null
beta: null
output_dir: out/thesis/7.2f
