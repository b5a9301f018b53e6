"""Whether a study, as it now is, may add to what is stored under its name.

A *cell* is one analysis in one condition. A *recipe* is all that a cell's results depend on, and a *source* is a file
or an environment variable among that. `ledger` keeps today's recipes, `changes` compares them with the stored ones
(`values` does so for the study file's part), `recheck` recomputes stored units, and `admit` decides from both.
"""
