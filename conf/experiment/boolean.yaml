# @package _global_
# The Boolean network at every scale.
defaults:
  - _self_
  - override /sim: boolean
  - override /model: nis

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      q: 1,2,3,4
      seed: range(2)
