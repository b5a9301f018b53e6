"""How near to its maximum EM goes, for each use of a fit. Each is in units of the log-likelihood.

EM stops when three iterations in a row gain and promise less than the tolerance. docs/estimation.md gives what each
of them leaves of the log-likelihood.
"""

WALD = 3e-6  # along the flat ridges of a likelihood, a Wald statistic still moves by 1% at `FINAL`
FINAL = 1e-5  # estimates that users see
STATISTIC = 1e-3  # a refit whose estimates enter a test statistic; tests show that it moves no p-value that matters
COMPARISON = 0.01  # a further start; a refit whose log-likelihood, or whose distance from its start, is compared
SEARCH = 0.05  # one of many fits in a search or a bootstrap: about a hundredth of the penalty for one parameter
ROUGH = 0.1  # a fit that only classifies persons, or a resample for a p-value
