"""How many members each two sets share."""

import numpy as np

from studyrunner.cdm._kernels.compiler import kernel
from studyrunner.cdm._kernels.vectors import count_bits


@kernel
def add_overlap(sets: np.ndarray, weight: int, shared: np.ndarray) -> None:
    """Add `weight` for each common member to the lower triangle of `shared`. `sets` is (sets, words), a bit a member.

    A register then holds hundreds of members, where a matrix product's holds eight or sixteen.
    """
    for i in range(len(sets)):
        for j in range(i + 1):
            count = np.uint64(0)
            for word in range(sets.shape[1]):
                count += count_bits(sets[i, word] & sets[j, word])
            shared[i, j] += weight * np.intp(count)
