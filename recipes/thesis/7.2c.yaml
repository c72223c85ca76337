# dualft evaluate --config recipes/thesis/7.2c.yaml
#
# Table 7.2: the iterative baseline, with dual inference using the tuned alpha and beta.
base: 7.2a.yaml
alpha: null
beta: null
output_dir: out/thesis/7.2c
