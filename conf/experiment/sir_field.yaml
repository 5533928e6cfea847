# @package _global_
# The vector fields that NIS+ and NIS learn from the part of the triangle with S ≥ 1/3.
defaults:
  - _self_
  - override /sim: sir

sim:
  dt: 1.0
  train_region: partial
  outside_trajectories: 9  # as in the authors' training set
noise:
  sigma: 0.03
train:
  micro: linear  # the figure has no ΔJ
measures:
  field: true

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: nisplus,nis
      seed: range(3)
