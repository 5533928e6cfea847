# A few small steps from the linear model, for trying things.
defaults: [default]
hidden: 32
batch: 128
steps: 150
first_stage: 100
restarts: 1
