# @package _global_
# Boids: tracks, wider starts than in training, and three scales during training. The scales get
# observation noise, since without it positions are deterministic and the micro J is at its cap.
defaults:
  - _self_
  - override /sim: boids
  - override /train: brief

sim:
  test_trajectories: 50
  start: ${sim.paper.case.start}
  test_radius: ${sim.paper.case.test_radius}
  paper:
    # Each value of the sweep changes a few of these at once, which spares the rest of their grid.
    case: {start: paper, test_radius: null, alpha: 0.001, delta_max: 0.0, q: 8, curves: false}
q: ${sim.paper.case.q}
noise:
  alpha: ${sim.paper.case.alpha}
  delta_max: ${sim.paper.case.delta_max}
measures:
  curves: ${sim.paper.case.curves}

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: nisplus,nis
      sim.paper.case: >-
        {alpha:0.001},{alpha:0.4},{test_radius:6},{test_radius:12},
        {q:4,curves:true,delta_max:0.1},{q:8,curves:true,delta_max:0.1},
        {q:16,curves:true,delta_max:0.1},
        {q:4,curves:true,delta_max:0.1,start:free},{q:8,curves:true,delta_max:0.1,start:free},
        {q:16,curves:true,delta_max:0.1,start:free}
      seed: range(2)
