# The default with narrower networks and fewer steps, for the figures of the larger systems.
defaults: [default]
hidden: 32
steps: 1000
first_stage: 800
