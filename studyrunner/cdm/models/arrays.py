"""A model as the compiled kernels read it: plain arrays, in which all response functions stand end to end.

The vector of parameters holds each response function's in turn, and then those of the attribute structure. Free class
probabilities are stored as their square roots: on that scale an empty class is an ordinary maximum at zero, where it
would otherwise lie on a boundary.
"""

from typing import NamedTuple

import numpy as np

FREE, IDENTITY, LOGIT, LOG = range(4)  # the links; under FREE the parameters are the probabilities themselves
BOUND = 1e-4  # success probabilities stay this far from 0 and 1, as in the R package GDINA
SMALLEST_ROOT = 1e-15  # of a class probability: an empty class keeps a likelihood, and so a score


class ModelArrays(NamedTuple):
    """The items' response functions come first. Under a latent trait, one for each attribute follows them."""

    latent_group: np.ndarray  # (groups, classes, items), uint32: the one that a class belongs to on each item
    link: np.ndarray  # (functions,)
    latent_group_offsets: np.ndarray  # (functions + 1,): where each function's latent groups begin
    parameter_offsets: np.ndarray  # (functions + 1,)
    constraint_offsets: np.ndarray  # (functions + 1,)
    design_matrix: np.ndarray  # (latent groups, most parameters): link(P) = design_matrix × the function's parameters
    constraints: np.ndarray  # (constraints, most parameters): constraints × the function's parameters ≥ floor
    floor: np.ndarray  # (constraints,)
    has_free_prior: bool
    quadrature_weights: np.ndarray  # (points,): of a latent trait behind the attributes; empty without one
    class_of: np.ndarray  # (profiles,)
