defaults:
  - model: nisplus  # before sim, so that sim=file can change this default
  - sim: sir
  - train: default
  - _self_
  - experiment: null
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none
  - override hydra/help: nisrun

q: ${oc.select:sim.paper.q,auto}  # macro dimensions, or auto to scan the scales and give a verdict
seed: 0
lag: null  # frames between a state and its effect, or auto; null: auto for files at q=auto, else 1
history: null  # past frames, one lag apart, that predictors see, or auto; null as for lag

noise:  # null keeps the simulator's own level
  sigma: null
  delta_max: null
  alpha: null

scan:
  skill_kept: 0.95  # the share of the micro skill that a scale must keep
  constraint: null  # the skill to keep: collective or total; null: total for built-in simulators
  min_effect: 0.05  # the least ΔJ of an emergent verdict, in nats
  surrogates: null  # null: 99 for files, 0 for simulators
  alpha: 0.05  # the largest p-value of an emergent verdict
  confidence: 0.95  # the level of every interval
  folds: 5  # cross-validation folds of recordings

contrast: null  # the recordings of a second condition, to compare with sim.path
contrast_paired: auto  # true or false; auto pairs subjects where ids or file names identify them

study:  # see docs/studies.md
  design: null  # a table of recordings with path, subject and condition, in place of sim.path
  covariates: []  # the columns of that table to adjust for

window:  # ΔJ through time, in frames
  length: null
  step: null  # null is half the length

measures:
  rosas: gaussian  # estimator of Ψ, Δ and Γ for continuous states: gaussian or ksg
  curves: false  # follow j, j_paper and ΔJ during training
  information: false  # follow the NIS theorems' mutual informations during training
  rollouts: false  # follow the ten-step test error during training
  field: false  # keep the learned vector field
  equations: false  # fit the macro dynamics as sparse equations
  example_steps: 200  # the most steps in the stored example predictions
  compare: []  # psi, phiid, dynamical_dependence, svd, ce2 or a plugin's measure; or all

plugins: []  # modules to import, which register your own measures or readers

device: auto  # auto, cpu or cuda
workers: auto  # local processes; auto uses every core
report: true  # write report.html
out: null  # the directory for results; null makes a new one under outputs/

hydra:
  job:
    name: nisrun
