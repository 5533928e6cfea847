# The papers' own recipes. A simulator's `paper` block fills them in; files get the fMRI recipe.
defaults: [default]
warm: false
raw_units: ${oc.select:sim.paper.raw_units,false}
stacked: ${oc.select:sim.paper.stacked,true}
hidden: ${oc.select:sim.paper.hidden,256}
squash: ${oc.select:sim.paper.squash,false}
batch: ${oc.select:sim.paper.batch,100}
steps: ${oc.select:sim.paper.steps,10000}
first_stage: 3000
refresh: ${oc.select:sim.paper.refresh,1000}
lr: 1.0e-4
weight_decay: 0.0
clip: null
backward_weight: ${oc.select:sim.paper.backward_weight,3.0}
anchor: 0.0
kl_weight: 1.0e-3
restarts: 1
