"""Values from the result files in the authors' repositories, for overlays. J is `j_paper`."""

from math import log

type Points = dict[float, float]

DELTA_J_BY_Q: dict[str, Points] = {
    "spring": {1: 0.11, 2: 2.04, 3: 0.56, 4: 0.01},
    "markov": {1: 2.07, 2: 0.57, 3: 0.18},
    "boolean": {1: 0.51, 2: -0.06, 3: -0.07, 4: 0.11},
    "boids": {8: 2.66, 16: 1.48, 32: 1.51},
}

_SIGMAS = (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1, 10, 100)
_PSI_BITS = (-8.70, -8.73, -8.13, -5.38, 4.74, 0.15, 0.0, 0.01, 0.0)
SIR_BY_SIGMA: dict[str, Points] = {
    name: dict(zip(_SIGMAS, values, strict=True))
    for name, values in {
        "j_paper": (4.25, 4.15, 4.07, 3.94, 3.51, 1.61, 0.31, 0, 0),
        "j_paper_micro": (3.97, 3.88, 3.81, 3.09, 2.03, 0.55, 0, 0, 0),
        "delta_j_paper": (0.28, 0.27, 0.26, 0.85, 1.49, 1.07, 0.31, 0, 0),
        "psi": tuple(bits * log(2) for bits in _PSI_BITS),
    }.items()
}

# Ten-step MAE by training region, at dt = 1 and σ = 0.03: the mean over seeds and over the
# checkpoints from SIR_FIRST_CHECKPOINT_STEP on. The authors leave out the VAE seeds that diverged.
SIR_FIRST_CHECKPOINT_STEP = 1500
_MODELS = ("nisplus", "nis", "nnplus", "nn", "vaeplus", "vae")
SIR_ROLLOUT_MAE = {
    "whole": dict(zip(_MODELS, (0.026, 0.026, 0.028, 0.028, 0.050, 0.047), strict=True)),
    "partial": dict(zip(_MODELS, (0.034, 0.040, 0.043, 0.049, 0.056, 0.052), strict=True)),
}
SIR_FINAL_J = {"nisplus": 3.77, "nis": 3.50}  # of the same runs on the whole region, at step 30,000

BOIDS_DELTA_J: dict[str, Points] = {
    "alpha": {0: 2.66, 0.1: 2.51, 0.2: 2.40, 0.3: 1.72, 0.4: 1.49, 0.5: 1.51, 0.6: 1.67},
    "delta_max": {0: 2.64, 0.012: 2.73},
}
