# @package _global_
# Ten-step predictions from S ≤ 0.3, after training with and without that region.
defaults:
  - _self_
  - override /sim: sir

sim:
  dt: 1.0
  outside_trajectories: 9  # as in the authors' training set
  test_region: line
noise:
  sigma: 0.03
train:
  micro: linear  # the figure has no ΔJ

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: nisplus,nis,nnplus,nn,vaeplus,vae
      sim.train_region: whole,partial
      seed: range(2)
