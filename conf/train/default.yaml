# Start from the best linear model, and stop on validation data.
warm: true  # false: random weights, a fixed number of steps and no refit, as in the papers
raw_units: false  # true: do not standardise the channels (needs warm=false)
stacked: false  # one training for all of the scales p/2, p/4, ... down to q
hidden: 64  # width of each MLP's two hidden layers
couplings: 3  # layers in each flow
squash: false  # tanh on the predicted macro state (needs warm=false)
batch: 256  # pairs in a step; a warm start takes fewer on a lattice, or above 256 channels
steps: 6000  # the most steps; 0 gives the linear model
first_stage: 5000  # the most steps of a "plus" model's prediction-only stage; 5/6 of steps if it leaves none
refresh: 50  # steps between validations and density refreshes
patience: 3  # a stage ends when this many validations gain under 1%; it grows as training goes on
lr: 1.0e-2  # AdamW's largest learning rate
weight_decay: 0.01
clip: 1.0  # the longest gradient of each model; null for no clipping
backward_weight: 0.1  # weight of the backward loss in a "plus" model
anchor: 0.003  # weight of the penalty that holds the macro state near the linear one
kl_weight: 1.0  # weight of a VAE's KL term
variational: true  # false: a VAE has no sampling, KL term or reconstruction term
initial_std: null  # deviation of normal initial weights (needs warm=false); null: PyTorch's default
initial_seed: null  # with initial_std, draw those weights from this seed, not from the job's
input_scale: 1.0  # factor on the networks' inputs (needs warm=false)
decoded_backward: false  # take the backward loss on decoded states (needs warm=false)
time_slices: 1  # above 1: a flow within each slice of a state, then one across (needs warm=false)
wide_decoder: true  # on a lattice, a warm flow decodes a block from 3 × 3 macro states
fallback: null  # true: keep a closed-form model unless the network beats it; null: only for model=auto
micro: separate  # the baseline at a fixed q: separate, linear, or level (of the stack, if stacked)
restarts: 4  # starts for discrete states; the best on validation data is kept
