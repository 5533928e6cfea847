# The papers' recipe from random weights, cut short, for the figures about training itself.
defaults: [paper]
batch: 128
steps: 1200
first_stage: 300
refresh: 150
lr: 5.0e-4
