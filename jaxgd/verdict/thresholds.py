"""Every number that the verdict compares with. Those named `*_POWER` are powers of the dtype's eps.

A variable's *span* is about the distance that it travelled, and its *resolution* the least change
of it that counts.
"""

# Evidence
CLEAR = 8.0  # times the noise
AGREEMENT = 0.25  # the share by which a measurement may miss its prediction
WEAK_POWER = 1 / 3  # of its variables' own curvatures: a direction with less must be walked
CLOSE = 1e-3  # spans: a minimum so near is "here"
OUT_OF_PROPORTION = 256.0  # for the values around a run's last stretch
REPEATS = 4  # of a slope that is too small to be clear, from rung to rung
RAN_AWAY = 1e8  # times the size of the start

# Lengths
BORROWED = 4.0  # times its own travel, that a span may take from other variables
JITTER = 8.0  # resolutions
SHORTEST = 32.0  # resolutions, for any other probe
DIFFERENCE = 16.0  # times sqrt(eps) spans, for a difference of gradients
KICK, BEYOND_STEP = 3.0, 8.0  # times that, and times the step that is left, to check a model
FIRST_RUNG_POWER = 1 / 3  # spans
CURVED_POWER = 1 / 4  # spans along which a curved valley must be level
FINE_FROM = 1 / 64  # spans, beyond which the rungs of a walk are closer
HORIZON = 64.0  # spans, along which a straight valley must be level
COARSE_GROWTH, FINE_GROWTH, LAST_GROWTH = 64.0, 4.0, 2.0

# Effort
FEW_VARIABLES = 32  # beyond, conjugate gradients go first
SURVEYED_VARIABLES = 256  # beyond, no matrix is kept
UNEXPLORED = 1e-3  # what conjugate gradients may leave of a probe with entries near 1
MOST_PRODUCTS = 2000
MOST_CORRECTIONS = 24  # at one rung, when there is a matrix
MOST_REFUSALS = 8  # rungs of a walk, or shares of a step, that come to nothing
