# NN with backward dynamics and inverse-density weights.
codec: identity
plus: true
