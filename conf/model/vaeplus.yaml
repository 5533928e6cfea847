# VAE with backward dynamics and inverse-density weights.
codec: variational
plus: true
