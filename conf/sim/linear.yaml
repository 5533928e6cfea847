# x' = A x + N(0, Σ); by default, heat flow along a chain of four nodes.
_target_: nisrun.data_gen.linear.simulate
a:  # A; every eigenvalue must lie inside the unit circle
  - [0.6, 0.2, 0.0, 0.0]
  - [0.2, 0.7, 0.1, 0.0]
  - [0.0, 0.1, 0.4, 0.1]
  - [0.0, 0.0, 0.1, 0.3]
covariance:  # Σ; symmetric and positive semi-definite
  - [0.01, 0.0, 0.0, 0.0]
  - [0.0, 0.01, 0.0, 0.0]
  - [0.0, 0.0, 0.01, 0.0]
  - [0.0, 0.0, 0.0, 0.01]
trajectories: 6000  # training trajectories
steps: 10  # steps in each; there is one frame more
test_trajectories: 3000  # separate trajectories to test on
test_steps: 10  # at least 10

paper:  # the papers' choices; not passed to the simulator
  q: 1  # macro dimension
  box: 100.0  # half-width L of the intervention in j_paper
  residual: rms  # residual scale in j_paper: mae or rms
  hidden: 64  # MLP width under train=paper
  batch: 100  # pairs in a batch
  steps: 10000  # training steps
  squash: false  # tanh on the predicted macro state
  refresh: 1000  # steps between density refreshes
  backward_weight: 3.0  # weight of the backward loss
  stacked: false  # use the stacked encoder
  raw_units: true  # do not standardise the channels
