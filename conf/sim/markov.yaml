# A Markov chain, one-hot. By default states 1 to 7 mix uniformly, and state 8 stays.
_target_: nisrun.data_gen.markov.simulate
matrix:  # row i is P(next state | state i); sums within 1e-4 of 1 are normalised
  - [0.142857143, 0.142857143, 0.142857143, 0.142857143, 0.142857143, 0.142857143, 0.142857143, 0.0]
  - [0.142857143, 0.142857143, 0.142857143, 0.142857143, 0.142857143, 0.142857143, 0.142857143, 0.0]
  - [0.142857143, 0.142857143, 0.142857143, 0.142857143, 0.142857143, 0.142857143, 0.142857143, 0.0]
  - [0.142857143, 0.142857143, 0.142857143, 0.142857143, 0.142857143, 0.142857143, 0.142857143, 0.0]
  - [0.142857143, 0.142857143, 0.142857143, 0.142857143, 0.142857143, 0.142857143, 0.142857143, 0.0]
  - [0.142857143, 0.142857143, 0.142857143, 0.142857143, 0.142857143, 0.142857143, 0.142857143, 0.0]
  - [0.142857143, 0.142857143, 0.142857143, 0.142857143, 0.142857143, 0.142857143, 0.142857143, 0.0]
  - [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0]
trajectories: 40000  # training trajectories
steps: 1  # one step from uniform starts shows every state equally often
test_trajectories: 20000  # separate trajectories to test on
test_steps: 10  # at least 10

paper:  # the papers' choices; not passed to the simulator
  q: 1  # macro dimension
  box: 100.0  # half-width L of the intervention in j_paper
  residual: rms  # residual scale in j_paper: mae or rms
  hidden: 64  # MLP width under train=paper
  batch: 100  # pairs in a batch
  steps: 50000  # training steps
  squash: false  # tanh on the predicted macro state
  refresh: 1000  # steps between density refreshes
  backward_weight: 3.0  # weight of the backward loss
  stacked: false  # use the stacked encoder
  raw_units: true  # do not standardise the channels
