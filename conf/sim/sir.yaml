# The SIR epidemic, with S and I each seen twice through noise.
_target_: nisrun.data_gen.sir.simulate
sigma: 0.01  # standard deviation of the observation noise
dt: 0.01  # size of an Euler step, up to 1; the published comparison of models used 1
sequential: null  # update I from the new S, as the authors' code does; null: only at dt = 1
train_region: whole  # whole, or partial: S ≥ 1/3, with two thirds of the trajectories
test_region: whole  # whole; outside: S ≤ 0.3; or line: the authors' 20 starts there
trajectories: 9000  # training trajectories
outside_trajectories: 0  # further training trajectories from S ≤ 0.3
steps: 7  # steps in each; there is one frame more
test_trajectories: 3000  # separate trajectories to test on
test_steps: 10  # at least 10

paper:  # the papers' choices; not passed to the simulator
  q: 2  # macro dimension
  box: 1.0  # half-width L of the intervention in j_paper
  residual: mae  # residual scale in j_paper: mae or rms
  hidden: 64  # MLP width under train=paper
  batch: 700  # pairs in a batch
  steps: 30001  # training steps
  squash: true  # tanh on the predicted macro state
  refresh: 1000  # steps between density refreshes
  backward_weight: 3.0  # weight of the backward loss
  initial_std: 0.1  # standard deviation of the initial weights
  stacked: false  # use the stacked encoder
  raw_units: true  # do not standardise the channels
