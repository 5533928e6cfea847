app_name: nisrun
header: nisrun finds causal emergence in time series.
footer: --hydra-help lists Hydra's own flags.
template: |
  ${hydra.help.header}

    nisrun model=nisplus sim=sir noise.sigma=0.01      one simulated run
    nisrun sim=file sim.path=recording.csv             scan your data, and give a verdict
    nisrun sim=file 'sim.path=sub-*/rest.mat' q=7      one scale only
    nisrun sim=file sim.path=film/ contrast=rest/      compare two conditions
    nisrun sim=file study.design=design.tsv            compare subjects in any conditions
    nisrun -m sim=sir q=1,2,3,4 'seed=range(5)'        a sweep on every core

    nisrun preview sim.path=PATH                       show how files would be read
    nisrun apply MODEL sim.path=PATH                   export new recordings' macro series
    nisrun status OUT                                  show how far a sweep has come
    nisrun collect OUT                                 rebuild its results.h5 and report

  Choose with group=option:

  $APP_CONFIG_GROUPS
  Set any of these with key=value. `nisrun sim=file --help` shows the options for files.

  $CONFIG
  ${hydra.help.footer}
