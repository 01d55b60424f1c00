"""Grouping points that lie within their own accuracy of each other, in near-linear time.

Most ends are first absorbed by a neighbour found through a hash of their place. The few that
are left are split, one coordinate at a time, wherever their intervals leave a gap.
"""

import numpy as np

_ELEMENTS_AT_ONCE = 2**16
_CELL = 1024  # times the usual accuracy: wide enough that a group seldom straddles two
_WORTH_HASHING = 512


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
    groups, count = _split(points[rows], accuracy[rows])
    labels = np.full(len(points), -1, np.int32)
    labels[rows] = groups
    for followers, followed in reversed(hops):
        labels[followers] = labels.take(followed)
    return labels, count


def _absorb(points: np.ndarray, accuracy: np.ndarray, rows: np.ndarray, seed: int) -> np.ndarray:
    """For each row, the first row in its cell if the two agree, and otherwise itself."""
    size, rng = points.shape[1], np.random.default_rng(seed)
    sampled = rows[:: max(len(rows) // 256, 1)]
    usual = np.maximum(
        np.median(accuracy[sampled], axis=0), 1e-14 * np.median(np.abs(points[sampled]), axis=0)
    )
    weights = rng.uniform(0.5, 1, size) / (_CELL / 4**seed * size * np.where(usual > 0, usual, 1))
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


def _split(points: np.ndarray, accuracy: np.ndarray) -> tuple[np.ndarray, int]:
    low, high = points - accuracy, points + accuracy
    labels, count = np.zeros(len(points), np.int64), min(len(points), 1)
    rows = np.arange(len(points))  # those whose group may still split, sorted by group
    while len(rows):
        begins = np.flatnonzero(np.diff(labels[rows], prepend=-1))
        disjoint = np.maximum.reduceat(low[rows], begins) > np.minimum.reduceat(high[rows], begins)
        rows = rows[np.repeat(disjoint.any(axis=1), np.diff(begins, append=len(rows)))]
        for column in np.argsort(-disjoint.sum(axis=0), kind="stable")[
            : disjoint.any(axis=0).sum()
        ]:
            rows, parts, before = _split_column(
                rows, labels[rows], low[rows, column], high[rows, column]
            )
            labels[rows] = count + parts
            count += parts[-1] + 1
            if parts[-1] + 1 > before:
                break
        else:
            break
    numbers, labels = np.unique(labels, return_inverse=True)
    return labels, len(numbers)


def _split_column(
    rows: np.ndarray, groups: np.ndarray, low: np.ndarray, high: np.ndarray
) -> tuple[np.ndarray, np.ndarray, int]:
    """The rows sorted, their new group numbers, and how many groups there were before."""
    by_low, by_high = np.lexsort((low, groups)), np.lexsort((high, groups))
    new_group = np.diff(groups[by_low]) != 0
    # With both ends sorted, a gap is where the k-th interval opens after k have closed.
    gaps = new_group | (low[by_low][1:] > high[by_high][:-1])
    return rows[by_low], np.concatenate([[0], np.cumsum(gaps)]), int(new_group.sum()) + 1
