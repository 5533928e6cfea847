# @package _global_
# The spring: NIS at every scale, beside NN. The long test trajectories are for the rollout.
defaults:
  - _self_
  - override /sim: spring

sim:
  test_trajectories: 500
measures:
  field: true
  example_steps: 400

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: nis,nn
      q: 1,2,3,4
      sim.test_steps: 10,400
      seed: range(2)
