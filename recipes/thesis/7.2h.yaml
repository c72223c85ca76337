# dualft evaluate --config recipes/thesis/7.2h.yaml
#
# Table 7.2: the joint baseline, with dual inference using alpha = beta = 0.5.
base: 7.2g.yaml
alpha: 0.5
beta: 0.5
output_dir: out/thesis/7.2h
