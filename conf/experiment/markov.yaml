# @package _global_
# The Markov chain at every scale.
defaults:
  - _self_
  - override /sim: markov
  - override /model: nis

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      q: range(1,9)
      seed: range(2)
