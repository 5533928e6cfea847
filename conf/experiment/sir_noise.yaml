# @package _global_
# Emergence in the SIR epidemic against observation noise.
defaults:
  - _self_
  - override /sim: sir

measures:
  rosas: ksg

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      noise.sigma: 1e-6,1e-5,1e-4,1e-3,1e-2,0.1,1,10,100
      seed: range(2)
