# dualft evaluate --config recipes/thesis/7.3c.yaml
#
# Table 7.3: the iterative baseline, with dual inference using the tuned alpha and beta.
base: 7.3a.yaml
alpha: null
beta: null
output_dir: out/thesis/7.3c
