# @package _global_
# The Game of Life, learned from random boards and tested on those and on gliders.
defaults:
  - _self_
  - override /sim: life
  - override /train: brief

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: nisplus,nis
      sim.test_pattern: random,glider
