"""What runs on a Dask worker: `plugin` joins it to Dask, `process` keeps the processes, and each runs `child`."""
