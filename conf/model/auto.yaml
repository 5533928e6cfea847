# The best of the linear model, the kernel models and NIS+, on validation data.
kind: auto
codec: flow
plus: true
