"""Running a study: the coordinator, the Dask cluster, and the processes in which a study's code runs."""
