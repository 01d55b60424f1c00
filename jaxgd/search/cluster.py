"""Grouping points that lie within their own accuracy of each other, in near-linear time.

Most ends are first absorbed by a neighbour found through a hash of their place. Those that
are left are linked to their nearest neighbours, found through a tree.
"""

import numpy as np

_ELEMENTS_AT_ONCE = 2**16
_CELL = 1024  # times the usual accuracy: wide enough that a group seldom straddles two
_WORTH_HASHING = 512
_NEIGHBOURS = 5


def cluster(
    points: np.ndarray, accuracy: np.ndarray, members: np.ndarray
) -> tuple[np.ndarray, int]:
    """A group number for each row that `members` marks, -1 for the others, and the count."""
    rows = np.flatnonzero(members).astype(np.int32)
    hops: list[tuple[np.ndarray, np.ndarray]] = []
    while len(rows) > _WORTH_HASHING:
        followed = _absorb(points, accuracy, rows, seed=len(hops))
        remaining = rows[followed == rows]
        hops.append((rows, followed))
        rows, stalled = remaining, len(remaining) > 0.75 * len(rows)
        if stalled:
            break
    groups, count = _link(points[rows], accuracy[rows])
    labels = np.full(len(points), -1, np.int32)
    labels[rows] = groups
    for followers, followed in reversed(hops):
        labels[followers] = labels.take(followed)
    return labels, count


def _absorb(points: np.ndarray, accuracy: np.ndarray, rows: np.ndarray, seed: int) -> np.ndarray:
    """For each row, the first row in its cell if the two agree, and otherwise itself."""
    size, rng = points.shape[1], np.random.default_rng(seed)
    sampled = rows[:: max(len(rows) // 256, 1)]
    usual = _usual(points[sampled], accuracy[sampled])
    weights = rng.uniform(0.5, 1, size) / (_CELL / 4**seed * size * usual)
    slots = 1 << min(len(rows).bit_length(), 22)
    table = np.full(slots, -1, np.int32)
    followed, at_once = np.empty_like(rows), max(_ELEMENTS_AT_ONCE // size, 1)
    offset = rng.uniform()
    for begin in range(0, len(rows), at_once):
        chunk = rows[begin : begin + at_once]
        own, radius = points.take(chunk, 0), accuracy.take(chunk, 0)
        with np.errstate(invalid="ignore", over="ignore"):
            slot = np.floor(own @ weights + offset).astype(np.int64) & (slots - 1)
        leader = table.take(slot)
        if (new := leader < 0).any():
            table[slot[new]] = chunk[new]
            leader = table.take(slot)
        apart = np.abs(own - points.take(leader, 0)) > radius + accuracy.take(leader, 0)
        strangers = np.flatnonzero(apart.ravel()) // size
        leader[strangers] = chunk[strangers]
        followed[begin : begin + at_once] = leader
    return followed


def _link(points: np.ndarray, accuracy: np.ndarray) -> tuple[np.ndarray, int]:
    """Join each point to those of its nearest neighbours that it agrees with, until none do."""
    from scipy import sparse, spatial  # slow to import

    labels = np.arange(len(points))
    if len(points) < 2:
        return labels, len(points)
    units = _usual(points, accuracy)
    while (count := len(points)) > 1:
        scaled, reach = points / units, 2.01 * np.max(accuracy / units) + 1e-9
        nearest = spatial.KDTree(scaled).query(
            scaled, _NEIGHBOURS, p=np.inf, distance_upper_bound=reach
        )[1]
        own, rank = np.nonzero((nearest < count) & (nearest != np.arange(count)[:, None]))
        other = nearest[own, rank]
        agree = np.all(
            np.abs(points[own] - points[other]) <= accuracy[own] + accuracy[other], axis=1
        )
        if not agree.any():
            break
        links = sparse.coo_array(
            (np.ones(agree.sum(), bool), (own[agree], other[agree])), (count, count)
        )
        groups = sparse.csgraph.connected_components(links, directed=False)[1]
        kept = np.unique(groups, return_index=True)[1]
        labels, points, accuracy = groups[labels], points[kept], accuracy[kept]
    return labels, len(points)


def _usual(points: np.ndarray, accuracy: np.ndarray) -> np.ndarray:
    """A typical accuracy for each coordinate, never too small to divide by."""
    usual = np.maximum(np.median(accuracy, axis=0), 1e-15 * np.max(np.abs(points), axis=0)).astype(
        float
    )
    return np.where(usual > 1e-300, usual, 1)
