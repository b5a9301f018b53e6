"""Where the workers run: on this machine, behind a running scheduler, or as SLURM jobs."""
