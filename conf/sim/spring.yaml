# A harmonic oscillator, seen by two sensors whose errors cancel.
_target_: nisrun.data_gen.spring.simulate
sigma: 1.0  # standard deviation of the observation noise
trajectories: 5000  # training trajectories
steps: 7  # steps in each; there is one frame more
test_trajectories: 2000  # separate trajectories to test on
test_steps: 10  # at least 10

paper:  # the papers' choices; not passed to the simulator
  q: 2  # macro dimension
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
