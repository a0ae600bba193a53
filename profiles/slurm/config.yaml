# snakemake all --profile profiles/slurm
executor: slurm
jobs: 100
latency-wait: 60
default-resources:
  runtime: 120           # minutes for all of one device's problems; a job that is cut off resumes next time
  mem_mb: 0              # the node's default for a job that has all its cores
  # slurm_partition: gpu
  # slurm_account: mine
set-resources:
  tune_on_node:
    # Asks a node for its devices: its name and a command are appended.
    launcher: "'srun --exclusive --ntasks=1 --time=5 --immediate=900 --quiet --nodelist'"
