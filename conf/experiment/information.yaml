# @package _global_
# The mutual informations of the NIS theorems, while NIS learns the spring.
defaults:
  - _self_
  - override /sim: spring
  - override /train: short
  - override /model: nis

measures:
  information: true

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      q: 1,2,3,4
      seed: range(2)
