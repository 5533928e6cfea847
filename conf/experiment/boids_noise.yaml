# @package _global_
# Emergence in Boids against observation noise and turning noise, one at a time.
# The turning noise is swept at δmax = 0.1, since at 0 the micro J is at its cap.
defaults:
  - _self_
  - override /sim: boids
  - override /train: brief

sim:
  test_trajectories: 50
noise:
  alpha: 0.0
  delta_max: 0.1
measures:
  rosas: ksg

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      noise: >-
        {delta_max:0.0},{delta_max:0.01},{delta_max:0.03},{delta_max:0.1},{delta_max:0.3},
        {alpha:0.2},{alpha:0.4},{alpha:0.6}
      seed: range(2)
