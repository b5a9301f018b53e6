"""Estimation on checked arrays: EM, its starts, standard errors, the bootstrap and MCMC."""
