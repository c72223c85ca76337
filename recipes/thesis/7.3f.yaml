# dualft evaluate --config recipes/thesis/7.3f.yaml
#
# Table 7.3: dual supervised learning, with dual inference using the tuned alpha and beta.
base: 7.3d.yaml
alpha: null
beta: null
output_dir: out/thesis/7.3f
