"""Each symbol's peers: the members whose past returns correlate most with its own, as those of an industry do."""

import numpy as np
from scipy.sparse import csr_array

from candlecast.arrays import Flags, Floats
from candlecast.features.smoothing import fill_non_finite

_UPDATE_INTERVAL, _WINDOW = 40, 250  # bars
_MIN_PEER_COUNT, _MAX_PEER_COUNT, _MEMBERS_PER_PEER = 3, 15, 8


class Peers:
    """The weights of each symbol's peers. They are estimated every `_UPDATE_INTERVAL` bars, from earlier bars only.

    Args:
        z_scores: The returns, (symbol, bar), standardised across symbols.
        is_member: Only members are peers.
    """

    def __init__(self, z_scores: Floats, is_member: Flags) -> None:
        self._weights = {
            start: _estimate_weights(z_scores[:, max(start - _WINDOW, 0) : start], is_member[:, start - 1])
            for start in range(_UPDATE_INTERVAL, z_scores.shape[1], _UPDATE_INTERVAL)
            if is_member[:, start - 1].any()
        }

    def compute_means(self, values: Floats) -> Floats:
        """Return the weighted mean of the peers' `values`, times the weighted mean correlation. NaN counts as 0."""
        means = np.zeros_like(values)
        for start, weights in self._weights.items():
            bars = np.s_[:, start : start + _UPDATE_INTERVAL]
            means[bars] = weights @ fill_non_finite(values[bars])
        return means


def _estimate_weights(z_scores: Floats, is_member: Flags) -> csr_array:
    """Return (symbol, peer) weights that are proportional to the correlation's excess over the first non-peer's."""
    rows, members = np.flatnonzero(np.isfinite(z_scores).any(axis=1) | is_member), np.flatnonzero(is_member)
    vectors = fill_non_finite(z_scores)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-6
    correlations = np.where(rows[:, None] == members, 0, vectors[rows] @ vectors[members].T)
    peer_count = np.clip(len(members) // _MEMBERS_PER_PEER, _MIN_PEER_COUNT, _MAX_PEER_COUNT)
    columns = correlations.argpartition(-peer_count - 1, axis=1)[:, -peer_count - 1 :]
    highest = np.take_along_axis(correlations, columns, axis=1)
    weights = highest - highest[:, :1]
    weights /= weights.sum(axis=1, keepdims=True) + 1e-9
    weights *= (weights * highest).sum(axis=1, keepdims=True)
    indices = rows.repeat(peer_count + 1), members[columns.ravel()]
    return csr_array((weights.ravel(), indices), shape=(len(z_scores),) * 2)
