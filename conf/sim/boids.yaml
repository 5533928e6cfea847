# Sixteen boids in two flocks that turn opposite ways.
_target_: nisrun.data_gen.boids.simulate
start: paper  # paper: fixed centres, heading down; free: random centres and headings
radius: 2.82  # each flock starts in a disc of this radius; 2.82 has the area of 5 × 5
test_radius: null  # the same for the test trajectories; null means as in training
alpha: 0.0  # each boid turns by alpha × U(−π, π) a step
delta_max: 0.0  # standard deviation of the observation noise
trajectories: 400  # training trajectories
steps: 50  # steps kept, after 20 are dropped; there is one frame more
test_trajectories: 100  # separate trajectories to test on
test_steps: 50  # at least 10

paper:  # the papers' choices; not passed to the simulator
  q: 8  # macro dimension
  box: 100.0  # half-width L of the intervention in j_paper
  residual: mae  # residual scale in j_paper: mae or rms
  hidden: 32  # MLP width under train=paper
  batch: 4  # pairs in a batch
  steps: 400000  # training steps
  first_stage: 0  # steps before reweighting and the backward loss
  squash: false  # tanh on the predicted macro state
  refresh: 1000  # steps between density refreshes
  backward_weight: 1.0  # weight of the backward loss
  stacked: true  # use the stacked encoder
  raw_units: true  # do not standardise the channels
