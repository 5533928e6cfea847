# @package _global_
# Recordings at every halving of the scale. Name the film first: -m sim.path=FILM,REST
defaults:
  - _self_
  - override /sim: file
  - override /train: brief

sim:
  standardize: true  # else the differences between subjects are the slowest macro variable
q: 1
train:
  stacked: true

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: nisplus,nis
      seed: range(2)
