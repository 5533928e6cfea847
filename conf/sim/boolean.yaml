# A probabilistic Boolean network. By default A and B read C and D, and the reverse.
_target_: nisrun.data_gen.boolean.simulate
wiring: [[2, 3], [2, 3], [0, 1], [0, 1]]  # the inputs of each node, counted from 0
table: [0.3, 0.3, 0.3, 1.0]  # P(on) for inputs 00, 01, 10, 11; or one such list for each node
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
  steps: 100000  # training steps
  squash: false  # tanh on the predicted macro state
  refresh: 1000  # steps between density refreshes
  backward_weight: 3.0  # weight of the backward loss
  stacked: false  # use the stacked encoder
  raw_units: true  # do not standardise the channels
