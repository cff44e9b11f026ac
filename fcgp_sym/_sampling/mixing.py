"""R-hat and the effective sample size of many series at once (Vehtari et al., 2021).

ArviZ has both, and the tests hold these to it. It takes one series at a time, and loading it takes
longer than a small network's whole run.
"""

import math

import numpy as np
from scipy import fft, special


def halves(series: np.ndarray) -> np.ndarray:
    """From (chain, draw, series) to (series, half of a chain, draw)."""
    half, by_series = series.shape[1] // 2, series.transpose(2, 0, 1)
    return np.ascontiguousarray(np.hstack([by_series[..., :half], by_series[..., -half:]]))


def _variances(split: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """That within a chain, and that of all chains together."""
    draws, within = split.shape[2], split.var(axis=2, ddof=1).mean(axis=1)
    return within, within * (draws - 1) / draws + split.mean(axis=2).var(axis=1, ddof=1)


def effective_size(split: np.ndarray) -> np.ndarray:
    """From ``halves``. The autocorrelations are summed in pairs, while those fall (Geyer)."""
    (within, total), (_, chains, draws) = _variances(split), split.shape
    length = fft.next_fast_len(2 * draws, real=True)
    waves = fft.rfft(split - split.mean(axis=2, keepdims=True), length)
    power = np.mean(waves.real**2 + waves.imag**2, axis=1)
    covariances = fft.irfft(power, length)[:, : draws - draws % 2] / draws
    correlations = 1 - (within[:, None] - covariances) / np.where(total, total, 1)[:, None]
    correlations[:, 0] = 1
    pairs = np.minimum.accumulate(correlations[:, ::2] + correlations[:, 1::2], axis=1)
    time = 2 * np.maximum(pairs, 0).sum(axis=1) - 1
    return chains * draws / np.maximum(time, 1 / math.log10(chains * draws))


def _normal_scores(split: np.ndarray) -> np.ndarray:
    """Each value's rank in its series, as a normal quantile. Ties share their mean rank."""
    flat = split.reshape(len(split), -1)
    count, scores = flat.shape[1], np.empty(flat.shape)
    quantiles = special.ndtri((np.arange(2, 2 * count + 1) / 2 - 3 / 8) / (count + 1 / 4))
    for values, own in zip(flat, scores, strict=True):
        order = values.argsort()
        edges = np.flatnonzero(np.diff(values[order], prepend=-np.inf, append=np.inf))
        own[order] = quantiles[edges[:-1] + edges[1:] - 1].repeat(np.diff(edges))
    return scores.reshape(split.shape)


def ranked(series: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rank-normalised split R-hat and effective size of series by (chain, draw, series)."""
    split = halves(series)
    bulk = _normal_scores(split)
    tails = _normal_scores(abs(split - np.median(split, axis=(1, 2), keepdims=True)))
    with np.errstate(all="ignore"):
        ratios = [total / within for within, total in map(_variances, (bulk, tails))]
    rhat = np.nan_to_num(np.sqrt(np.fmax(*ratios)), nan=np.inf, posinf=np.inf)
    return rhat, effective_size(bulk)
