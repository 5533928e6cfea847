# Conway's Life on an 18 × 18 torus. One frame holds two generations.
_target_: nisrun.data_gen.life.simulate
test_pattern: random  # random: half-filled boards, as in training; glider: one glider a board
trajectories: 3000  # training boards
steps: 10  # steps of two generations, from generation 100; there is one frame more
test_trajectories: 200  # separate trajectories to test on
test_steps: 10  # at least 10

paper:  # the papers' choices; not passed to the simulator
  q: 36  # macro dimension
  box: 100.0  # half-width L of the intervention in j_paper
  residual: mae  # residual scale in j_paper: mae or rms
  hidden: 64  # MLP width under train=paper
  batch: 50  # pairs in a batch
  steps: 300000  # training steps
  first_stage: 0  # steps before reweighting and the backward loss
  time_slices: 2  # a flow over each generation of a block, then one over the two
  squash: false  # tanh on the predicted macro state
  refresh: 10000  # steps between density refreshes
  backward_weight: 0.01  # weight of the backward loss
  stacked: false  # use the stacked encoder
  raw_units: true  # do not standardise the channels
