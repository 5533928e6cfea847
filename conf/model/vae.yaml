# A variational encoder and a separate decoder around the dynamics.
codec: variational
plus: false
