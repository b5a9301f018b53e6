"""Running a study.

`finding` resolves its name, and `coordinator` runs it: `admission` refuses to mix results, `trial` tries one
replication, `schedule` orders the rest, `pool` sends batches to the Dask cluster that `backends` provides, and `worker`
computes them. `precision` adds replications for --target-mcse, and `replay` computes one in this process.
"""
