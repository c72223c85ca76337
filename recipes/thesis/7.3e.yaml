# dualft evaluate --config recipes/thesis/7.3e.yaml
#
# Table 7.3: dual supervised learning, with dual inference using alpha = beta = 0.5.
base: 7.3d.yaml
alpha: 0.5
beta: 0.5
output_dir: out/thesis/7.3e
