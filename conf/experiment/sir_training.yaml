# @package _global_
# J while each of the six models learns the SIR epidemic.
defaults:
  - _self_
  - override /sim: sir
  - override /train: short

sim:
  dt: 1.0
noise:
  sigma: 0.03
train:
  micro: linear  # the figure has no ΔJ
measures:
  curves: true

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: nisplus,nis,nnplus,nn,vaeplus,vae
      seed: range(3)
