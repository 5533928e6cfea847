# hydra/launcher=slurm: submitit_slurm with resources that suit most sweeps.
defaults: [submitit_slurm]
cpus_per_task: 2
mem_gb: 3
timeout_min: 120
max_num_timeout: 10  # after a time-out or pre-emption, queue again and go on from the checkpoints
