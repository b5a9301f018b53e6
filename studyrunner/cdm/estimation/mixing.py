"""Whether chains have mixed (Gelman and others, Bayesian Data Analysis, 3rd edition, sections 11.4 and 11.5)."""

import numpy as np

R_HAT_LIMIT = 1.05
LEAST_ESS = 100


def _halves(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each chain cut in two, the variance within the halves, and an estimate of the whole variance."""
    chains, length = len(draws), draws.shape[1] // 2
    halves = draws[:, : 2 * length].reshape(2 * chains, length, -1)
    within = halves.var(axis=1, ddof=1).mean(axis=0) + 1e-300
    return halves, within, within * (length - 1) / length + halves.mean(axis=1).var(axis=0, ddof=1)


def split_r_hat(draws: np.ndarray) -> np.ndarray:
    """(parameters,), from draws (chains, draws, parameters)."""
    _, within, whole = _halves(draws)
    return np.sqrt(whole / within)


def effective_size(draws: np.ndarray) -> np.ndarray:
    """(parameters,). Autocorrelations are summed in pairs, while the pairs are positive and falling (Geyer, 1992)."""
    halves, within, whole = _halves(draws)
    count, length, _ = halves.shape
    size = 1 << (2 * length - 1).bit_length()
    power = sum(np.abs(np.fft.rfft((half - half.mean(axis=0)).T, size)) ** 2 for half in halves) / count
    correlation = 1 - (within - np.fft.irfft(power)[:, :length].T / length) / whole
    correlation[0] = 1
    pairs = correlation[: length - 1 : 2] + correlation[1::2]
    time = 2 * np.minimum.accumulate(pairs).clip(0).sum(axis=0) - 1
    return count * length / np.maximum(time, 1 / np.log10(count * length))
