"""R functions in a study: `session` keeps one R, which runs `serve.R`; `values` are what crosses; `function` calls.

R runs as a child process and is spoken to through two pipes, because no existing bridge serves:

- rpy2 does not install with pip's defaults where there is no R, is under the GPL, and in version 3.6 does not load
  R 4.3. It, rchitect and ryp embed R in the Python process, where R cannot be started a second time, and where a crash
  or `quit()` while a study is being loaded would end the user's command or notebook.
- ryp needs R's package arrow, and pyRserve a server and a port on each worker.
- rdata reads and writes the format of R's `serialize`, but needs xarray, and takes 0.45 ms there and back for a list
  of three short vectors. That is four times a whole replication of a trivial study in SimDesign.

Only base R is needed.
"""
