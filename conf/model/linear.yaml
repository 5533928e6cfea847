# The closed-form linear model that every warm network starts from. Nothing is trained.
kind: linear
codec: flow
plus: false
