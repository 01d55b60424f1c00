"""More functions that researchers minimise, written by a model."""

import numpy as np

from auditing.bases import Base, random

T = np.linspace(0.2, 6, 32)
PLASMA = 3 * (np.exp(-0.35 * T) - np.exp(-1.8 * T)) + 0.04 * random(201, 32)
TRACE = 1.6 * np.exp(-2 * (T - 2.2) ** 2) + np.exp(-((T - 3.8) ** 2)) + 0.2 + 0.03 * random(202, 32)
BIOMASS = 2.5 * np.exp(-np.exp(1.1 * (2.3 - T))) + 0.06 * random(203, 32)
NIGHTS = np.sort(np.random.default_rng(204).uniform(-3, 3, 28))
VELOCITIES = 1.2 * np.sin(2.6 * NIGHTS + 0.5) + 0.3 + 0.2 * random(205, 28)
LOG_SIZES, LOG_TOKENS = np.random.default_rng(206).uniform(-2, 2, (2, 30))
LOG_LOSSES = np.log(1 + 0.8 * np.exp(-0.6 * LOG_SIZES) + 0.5 * np.exp(-0.9 * LOG_TOKENS))
LOG_LOSSES += 0.01 * random(207, 30)
OMEGA = np.geomspace(0.03, 30, 16)
IMPEDANCES = 0.4 + 2 / (1 + (0.7j * OMEGA) ** 0.8) + 0.02 * random(208, 16, 2) @ [1, 1j]


def absorption(y, xp):
    """Bateman's curve, with the logarithms of the two rates."""
    return y[0] * (xp.exp(-xp.exp(y[1]) * T) - xp.exp(-xp.exp(y[2]) * T)) - PLASMA


def chromatogram(y, xp):
    heights, centres, log_widths = y[:6].reshape(3, 2, 1)
    offsets = (T - centres) * xp.exp(-log_widths)
    return xp.sum(heights * xp.exp(-(offsets**2) / 2), axis=0) + y[6] - TRACE


def gompertz(y, xp):
    return y[0] * xp.exp(-xp.exp(y[1] * (y[2] - T))) - BIOMASS


def radial_velocity(y, xp):
    return y[0] * xp.sin(y[3] * NIGHTS) + y[1] * xp.cos(y[3] * NIGHTS) + y[2] - VELOCITIES


def scaling_law(y, xp):
    """A floor and two power laws, fitted in logarithms."""
    laws = xp.logaddexp(y[0] - y[1] * LOG_SIZES, y[2] - y[3] * LOG_TOKENS)
    return xp.logaddexp(laws, y[4]) - LOG_LOSSES


def impedance(y, xp):
    """The Cole-Cole model."""
    miss = y[0] + y[1] / (1 + xp.exp(y[2] * (y[3] + np.log(1j * OMEGA)))) - IMPEDANCES
    return xp.concatenate([miss.real, miss.imag])


SIGNAL = np.repeat([-1, 1, -1, 1, -1, 1], [7, 5, 4, 8, 5, 3]) + 0.6 * random(209, 32)
COVARIATES = np.column_stack([np.ones(40), random(210, 40, 2)])
RETURNS = COVARIATES @ [0.3, 1, -0.6] + 0.5 * np.random.default_rng(211).standard_t(2, 40)
CATCHES = np.random.default_rng(212).poisson(np.exp(COVARIATES @ [1, 0.4, -0.2]))
CATCHES *= random(213, 40) > -0.4


def hidden_markov(y, xp):
    """Two states: their means, the logits of staying in them, and one log width."""
    stay = (1 + xp.tanh(y[2:4] / 2)) / 2
    moves = stay[:, None] * np.eye(2) + (1 - stay[:, None]) * (1 - np.eye(2))
    logs = -(((SIGNAL[:, None] - y[:2]) * xp.exp(-y[4])) ** 2) / 2 - y[4]
    scales = xp.logaddexp(logs[:, 0], logs[:, 1])
    steps, total = moves * xp.exp(logs - scales[:, None])[:, None], xp.sum(scales)
    while len(steps) > 1:  # the forward recursion, in pairs
        steps = xp.sum(steps[::2, :, :, None] * steps[1::2, None], axis=2)
        norms = xp.sum(steps, axis=(1, 2), keepdims=True)
        steps, total = steps / norms, total + xp.sum(xp.log(norms))
    return -total / len(SIGNAL)


def student(y, xp):
    """A regression with errors of three degrees of freedom and an unknown scale."""
    errors = (RETURNS - COVARIATES @ y[:3]) * xp.exp(-y[3])
    return y[3] + 2 * xp.mean(xp.log1p(errors**2 / 3))


def zero_inflated(y, xp):
    log_rates = COVARIATES @ y[:3]
    counted = CATCHES * log_rates - xp.exp(log_rates)
    logs = xp.where(CATCHES == 0, xp.logaddexp(y[3], counted), counted)
    return xp.logaddexp(0, y[3]) - xp.mean(logs)


FEATURES = random(214, 45, 2)
RADII = np.hypot(*FEATURES.T) + 0.15 * random(215, 45)
CLASSES = np.eye(3)[np.where(RADII < 0.9, 0, 1 + (FEATURES[:, 0] > 0))]


def classifier(y, xp):
    """Four softplus units and three classes, with weight decay."""
    hidden = xp.logaddexp(0, 2 * (FEATURES @ y[:8].reshape(2, 4) + y[8:12]))
    logits = hidden @ y[12:24].reshape(4, 3) + y[24:]
    totals = xp.logaddexp(xp.logaddexp(logits[:, 0], logits[:, 1]), logits[:, 2])
    return xp.mean(totals - xp.sum(CLASSES * logits, axis=1)) + 3e-3 * y @ y


SPINS = 1 - 2 * (np.arange(32)[:, None] >> np.arange(5) & 1)
EDGES = np.array([[0, 1, 2, 3, 4, 0], [1, 2, 3, 4, 0, 2]])
CUTS = np.sum(1 - SPINS[:, EDGES[0]] * SPINS[:, EDGES[1]], axis=1) / 2
HADAMARD = (-1.0) ** ((SPINS < 0).astype(int) @ (SPINS < 0).T) / 32**0.5


def qaoa(y, xp):
    """The expected cut of a graph of five nodes, after two rounds."""
    state = HADAMARD[0]
    for cost, mixing in y.reshape(2, 2):
        state = (state * xp.exp(-1j * cost * CUTS)) @ HADAMARD
        state = (state * xp.exp(-1j * mixing * np.sum(SPINS, axis=1))) @ HADAMARD
    return -xp.sum(CUTS * (state.real**2 + state.imag**2))


PROBES = random(216, 28, 4, 2) @ [1, 1j] / 8**0.5
INTENSITIES = abs(PROBES @ (random(217, 4, 2) @ [0.7, 0.7j])) ** 2 + 0.02 * random(218, 28)


def phase_retrieval(y, xp):
    fields = PROBES @ (y[:4] + 1j * y[4:])
    return fields.real**2 + fields.imag**2 - INTENSITIES


LIMBS = np.array([1, 0.8, 0.7, 0.5, 0.4, 0.3])


def snake_arm(y, xp):
    """The miss in place and heading of a planar arm with six joints."""
    turns = xp.cumsum(y)
    place = [LIMBS @ xp.cos(turns) - 1.4, LIMBS @ xp.sin(turns) - 1.1]
    return xp.stack([*place, xp.cos(turns[-1]) - 0.6, xp.sin(turns[-1]) - 0.8])


def distances(points, xp):
    i, j = np.triu_indices(len(points), 1)
    return xp.sqrt(xp.sum((points[i] - points[j]) ** 2, axis=1))


def gupta(y, xp):
    """A cluster of nickel atoms, in bond lengths and electronvolts."""
    stretch = distances(y.reshape(-1, 3), xp) - 1
    i, j = np.triu_indices(len(y) // 3, 1)
    atoms = np.arange(len(y) // 3)[:, None]
    densities = (1.0 * (atoms == i) + (atoms == j)) @ xp.exp(-2.378 * stretch)
    return 0.0752 * xp.sum(xp.exp(-17 * stretch)) - 1.07 * xp.sum(xp.sqrt(densities))


def ion_crystal(y, xp):
    """Charges in a round, planar trap."""
    return y @ y / 2 + xp.sum(1 / distances(y.reshape(-1, 2), xp))


DISSIMILARITIES = distances(random(219, 7, 3) * [1, 0.8, 0.4], np)
RECEIVERS = np.array([[-2, -2, 0], [2, -1.8, 0.3], [2.2, 2, 0], [-1.9, 2, 0.5], [0, 0.2, 1.5]])
RECEIVERS = np.vstack([RECEIVERS, [[0.3, -2.4, -0.4], [-2.5, 0.1, 0.2]]])
ARRIVALS = np.linalg.norm(RECEIVERS - [0.5, -0.4, -0.8], axis=1) + 0.3 + 0.02 * random(220, 7)


def hypocentre(y, xp):
    """The place and time of an event, from the times at which it was heard."""
    return xp.sqrt(xp.sum((RECEIVERS - y[:3]) ** 2, axis=1)) + y[3] - ARRIVALS


COUPLINGS = random(221, 2, 11, 11)


def xy_glass(y, xp):
    turns = y.reshape(11, 11)
    bonds = xp.stack([turns - xp.roll(turns, 1, axis) for axis in (0, 1)])
    return -xp.sum(COUPLINGS * xp.cos(bonds)) / 11


RATINGS = random(222, 9, 2) @ random(223, 2, 7) + 0.1 * random(224, 9, 7)
RATED = np.nonzero(random(225, 9, 7) > -0.6)


def completion(y, xp):
    """Factors of rank 2 for a partly known matrix. The ridge leaves one rotation free."""
    users, items = y[:18].reshape(9, 2), y[18:].reshape(7, 2)
    misses = xp.sum(users[RATED[0]] * items[RATED[1]], axis=1) - RATINGS[RATED]
    return xp.concatenate([misses, 0.3 * y])


def branin(y, xp):
    a, b = y
    valley = b - 5.1 / (4 * np.pi**2) * a**2 + 5 / np.pi * a - 6
    return valley**2 / 10 + (1 - 1 / (8 * np.pi)) * xp.cos(a) + 1


def mueller_brown(y, xp):
    a, b = y[0] - np.array([1, 0, -0.5, -1]), y[1] - np.array([0, 0.5, 1.5, 1])
    powers = np.array([-1, -1, -6.5, 0.7]) * a**2 + np.array([0, 0, 11, 0.6]) * a * b
    powers += np.array([-10, -10, -6.5, 0.7]) * b**2
    return xp.sum(np.array([-2, -1, -1.7, 0.15]) * xp.exp(powers))


TAG = np.array([0.25, -0.5, 0.75])
BEACONS = TAG + np.array([[1, 0, 0], [-0.5, 1, 0], [-1, -0.5, 0], [0.5, -0.5, 0]])


def coplanar_beacons(y, xp):
    """Squared ranges to a tag in the plane of the beacons, which barely show its height."""
    return xp.sum((y - BEACONS) ** 2, axis=1) - np.sum((TAG - BEACONS) ** 2, axis=1)


TOWNS = random(226, 8, 2)
DEMANDS = np.array([2, 0.3, 0.2, 0.4, 0.1, 0.3, 0.2, 0.3])


def depot(y, xp):
    """Weber's problem. The first town outweighs the others, so it is the answer."""
    return DEMANDS @ xp.sqrt(xp.sum((y - TOWNS) ** 2, axis=1))


WINS = np.random.default_rng(227).integers(1, 4, (6, 6)) * (1 - np.eye(6)) * (np.arange(6) > 0)
LITTERS = np.random.default_rng(228).binomial(6, 0.5, 30)
LARGER = np.sum(LITTERS[:, None] > np.arange(6), axis=0) / 30


def unbeaten(y, xp):
    """Bradley-Terry strengths, of which the last is zero. The first team never lost."""
    strengths = xp.concatenate([y, 0 * y[:1]])
    return xp.sum(WINS * xp.logaddexp(0, strengths - strengths[:, None])) / np.sum(WINS)


def underdispersed(y, xp):
    """A negative binomial for counts that vary less than a Poisson's."""
    mean, spread = np.mean(LITTERS), xp.exp(y[1])
    own = LARGER @ xp.log1p(spread * np.arange(6)) + mean * y[0]
    return (mean + 1 / spread) * xp.log1p(spread * xp.exp(y[0])) - own


ASSORTED = [
    Base("absorption", absorption, 3, ([0.5, -2, 0], [4, 0, 2])),
    Base(
        "chromatogram", chromatogram, 7, ([0.5, 0.5, 1, 3, -1.2, -1.2, 0], [2, 2, 3, 5, 0, 0, 0.5])
    ),
    Base("Gompertz growth", gompertz, 3, ([1, 0.3, 0.5], [4, 2, 4])),
    Base("radial velocity", radial_velocity, 4, ([-2, -2, -1, 1], [2, 2, 1, 7])),
    Base("scaling law", scaling_law, 5, ([-1, 0.1, -1, 0.1, -1], [1, 1.5, 1, 1.5, 1])),
    Base("impedance", impedance, 4, ([0, 0.5, 0.4, -2], [1, 3, 1, 2])),
    Base("hidden Markov", hidden_markov, 5, ([-2, 0, -1, -1, -1], [0, 2, 2, 2, 0.5])),
    Base("Student regression", student, 4),
    Base("zero-inflated Poisson", zero_inflated, 4, (-1, 1)),
    Base("softplus classifier", classifier, 27, (-1, 1)),
    Base("QAOA", qaoa, 4, (-1.5, 1.5), kind="angles"),
    Base("phase retrieval", phase_retrieval, 8, (-1, 1), symmetries=1),
    Base("snake arm", snake_arm, 6, (-3, 3), symmetries=3, kind="angles"),
    Base("Gupta 6", gupta, 18, (-1.2, 1.2), symmetries=6),
    Base("ion crystal", ion_crystal, 14, symmetries=1),
    Base(
        "stress",
        lambda y, xp: distances(y.reshape(7, 2), xp) - DISSIMILARITIES,
        14,
        symmetries=3,
    ),
    Base("hypocentre", hypocentre, 4),
    Base("XY glass 121", xy_glass, 121, (-3, 3), symmetries=1, kind="angles"),
    Base("matrix completion", completion, 32, (-1, 1), symmetries=1),
    Base("Branin", branin, 2, ([-5, 0], [10, 15])),
    Base("Mueller-Brown", mueller_brown, 2, ([-1.5, -0.5], [1.2, 2])),
    Base("coplanar beacons", coplanar_beacons, 3, kind="flat", answer=TAG),
    Base("depot", depot, 2, kind="kinked", answer=TOWNS[0]),
    Base("unbeaten team", unbeaten, 5, kind="endless"),
    Base("underdispersed", underdispersed, 2, kind="endless"),
]

BY_NAME = {base.name: base for base in ASSORTED}
