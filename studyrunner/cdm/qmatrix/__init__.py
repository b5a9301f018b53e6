"""Is the Q-matrix right? `check` has `qcheck`, `search` the search for better rows, and `groups` its use in DIF."""

from studyrunner.cdm.qmatrix.check import qcheck as qcheck
