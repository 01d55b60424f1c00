"""Functions that researchers minimise from many starts, written without regard to any solver."""

import numpy as np

from auditing.bases import Base, random

T = np.linspace(0.1, 5, 30)
GLOW = 2 * np.exp(-3 * T) + np.exp(-0.4 * T) + 0.01 * random(101, 30)
LOG_DOSES = np.linspace(-3, 3, 16)
RESPONSES = 0.2 + 1.5 / (1 + np.exp(1.4 * (0.4 - LOG_DOSES))) + 0.05 * random(102, 16)
RINGING = 1.5 * np.exp(-0.4 * T) * np.cos(3 * T + 0.7) + 0.05 * random(103, 30)
LINES = 1.5 / (1 + 9 * (T - 1.7) ** 2) + 1 / (1 + 4 * (T - 3.3) ** 2) + 0.03 * random(104, 30)
FLUX = 0.8 * T**-0.6 + 0.3 + 0.03 * random(119, 30)


def biexponential(y, xp):
    """Two amplitudes and the logarithms of two rates."""
    return y[:2] @ xp.exp(-xp.exp(y[2:, None]) * T) - GLOW


def dose_response(y, xp):
    bottom, top, middle, slope = y
    share = (1 + xp.tanh(slope * (LOG_DOSES - middle) / 2)) / 2
    return bottom + (top - bottom) * share - RESPONSES


def ring_down(y, xp):
    amplitude, damping, frequency, phase = y
    return amplitude * xp.exp(-damping * T) * xp.cos(frequency * T + phase) - RINGING


def doublet(y, xp):
    heights, centres, log_widths = y.reshape(3, 2, 1)
    return xp.sum(heights / (1 + ((T - centres) * xp.exp(-log_widths)) ** 2), axis=0) - LINES


SAMPLE = np.concatenate([0.5 * random(105, 24) - 1, 0.7 * random(106, 16) + 1.2])
RISKS = random(107, 40, 2)
LIVES = np.exp(RISKS @ [0.5, -0.3]) * np.random.default_rng(108).weibull(1.5, 40)


def gaussian_mixture(y, xp):
    """Two components. A weak prior on the widths keeps the likelihood bounded."""
    means, log_widths = y[:2, None], y[2:4, None]
    log_weights = -xp.logaddexp(0, xp.stack([y[4], -y[4]]))[:, None]
    logs = log_weights - log_widths - ((SAMPLE - means) * xp.exp(-log_widths)) ** 2 / 2
    prior = xp.sum(log_widths + 0.1 * xp.exp(-2 * log_widths)) - xp.sum(log_weights)
    return (prior - xp.sum(xp.logaddexp(logs[0], logs[1]))) / len(SAMPLE)


def weibull(y, xp):
    """A regression of lifetimes that are censored at 1.5."""
    log_hazards = xp.exp(y[0]) * (np.log(np.minimum(LIVES, 1.5)) - y[1] - RISKS @ y[2:])
    return xp.mean(xp.exp(log_hazards) - (LIVES < 1.5) * (y[0] + log_hazards))


INPUTS = random(109, 30, 2)
OUTPUTS = np.sin(1.5 * INPUTS[:, 0]) + 0.5 * INPUTS[:, 0] * INPUTS[:, 1] + 0.05 * random(110, 30)


def network(y, xp):
    """Three tanh units, with weight decay."""
    hidden = xp.tanh(INPUTS @ y[:6].reshape(2, 3) + y[6:9])
    return xp.mean((hidden @ y[9:12] + y[12] - OUTPUTS) ** 2) + 2e-3 * y @ y


STATES = np.arange(8)
FLIPPED = STATES ^ (1 << np.arange(3))[:, None]
SPINS = 1.0 - 2 * (FLIPPED < STATES)
BONDS = SPINS[:-1] * SPINS[1:]
CONTROLLED_Z = np.prod(1 - (1 - SPINS[:-1]) * (1 - SPINS[1:]) / 2, axis=0)
AXES = np.array([[[1, 0], [0, -1]], [[0, 1], [1, 0]]])[np.arange(5) % 2]


def eigensolver(y, xp):
    """The energy of three Ising spins in a field, after layers of RY, CZ and RY gates."""
    halves = y.reshape(2, 3, 1, 1) / 2
    gates = xp.cos(halves) * np.eye(2) + xp.sin(halves) * np.array([[0, -1], [1, 0]])
    first, second = (xp.kron(xp.kron(c, b), a) for a, b, c in gates)
    state = second @ (CONTROLLED_Z * first[:, 0])
    return -xp.sum(BONDS * state**2) - 0.8 * xp.sum(state * state[FLIPPED])


def gate_synthesis(y, xp):
    """The infidelity to a Hadamard gate of five rotations, about Z and X in turn."""
    halves = y[:, None, None] / 2
    a, b, c, d, e = xp.cos(halves) * np.eye(2) - 1j * xp.sin(halves) * AXES
    overlap = xp.sum((e @ d @ c @ b @ a) * np.array([[1, 1], [1, -1]])) / 8**0.5
    return 1 - overlap.real**2 - overlap.imag**2


def elbow_arm(y, xp):
    """The miss of a hand on a turning base, a shoulder and an elbow."""
    reach = xp.cos(y[1]) + 0.8 * xp.cos(y[1] + y[2])
    height = xp.sin(y[1]) + 0.8 * xp.sin(y[1] + y[2])
    across = 0.15  # the offset of the shoulder
    east = reach * xp.cos(y[0]) - across * xp.sin(y[0])
    north = reach * xp.sin(y[0]) + across * xp.cos(y[0])
    return xp.stack([east - 0.9, north - 0.6, height - 0.5])


def lennard_jones(y, xp):
    points, (i, j) = y.reshape(-1, 3), np.triu_indices(len(y) // 3, 1)
    pull = xp.sum((points[i] - points[j]) ** 2, axis=1) ** -3
    return xp.sum(pull * (pull - 2))


ANCHORS = np.array([[-1.5, -1.5], [1.5, -1.2], [1.3, 1.5], [-1.4, 1.2]])
SENSORS = 0.8 * random(111, 5, 2)
LINKS = np.array(
    [(i, j) for i in range(5) for j in range(i + 1, 9) if (i + 2 * j) % 3 or j == i + 1]
).T


def link_lengths(sensors, xp):
    points = xp.concatenate([sensors, ANCHORS])
    return xp.sqrt(xp.sum((points[LINKS[0]] - points[LINKS[1]]) ** 2, axis=1))


RANGES = link_lengths(SENSORS, np) + 0.03 * random(112, LINKS.shape[1])


def frenkel_kontorova(y, xp):
    """A stretched chain of atoms on a periodic substrate."""
    return xp.sum((y[1:] - y[:-1] - 0.3) ** 2) / 2 + 0.05 * xp.sum(1 - xp.cos(2 * np.pi * y))


def rank_two(y, xp):
    a, b, c = y[:8].reshape(4, 2), y[8:14].reshape(3, 2), y[14:].reshape(3, 2)
    return xp.sum(a[:, None, None] * b[:, None] * c, axis=3).ravel()


TENSOR = rank_two(random(113, 20), np) + 0.05 * random(114, 36)


def camel(y, xp):
    a, b = y
    return (4 - 2.1 * a**2 + a**4 / 3) * a**2 + a * b + 4 * (b**2 - 1) * b**2


def curie_point(y, xp):
    """The mean-field free energy of a ring of spins at its critical temperature."""
    fields = (y + xp.roll(y, 1)) / 2
    return xp.sum(y**2 / 2 - xp.logaddexp(fields, -fields))


DESIGN = np.column_stack([np.ones(21), random(115, 21, 2)])
PLANE = np.array([0.5, -0.7, 1.1])
# Most rows are exact, so the outliers do not move the fit.
READINGS = DESIGN @ PLANE + 2 * random(116, 21) * (np.arange(21) % 4 == 0)

TREATED = np.arange(24) % 4 == 0
AGES = random(117, 24)
EVENTS = np.random.default_rng(118).poisson(np.exp(0.7 + 0.4 * AGES)) * ~TREATED


def empty_group(y, xp):
    """A Poisson regression in which one group has no events."""
    log_rates = y[0] + y[1] * AGES + y[2] * TREATED
    return xp.mean(xp.exp(log_rates) - EVENTS * log_rates)


def heywood(y, xp):
    """One factor for three correlations. The best fit would need a negative variance."""
    loadings = y[:3]
    shared = loadings * xp.roll(loadings, 1) - np.array([0.8, 0.75, 0.45])
    return xp.concatenate([shared, loadings**2 + xp.exp(y[3:]) - 1])


APPLIED = [
    Base("biexponential", biexponential, 4, ([0.2, 0.2, -2, -2], [3, 3, 2, 2])),
    Base("dose-response", dose_response, 4, ([-1, 1, -2, 0.3], [1, 3, 2, 3])),
    Base("ring-down", ring_down, 4, ([0.3, 0, 1, -3], [3, 1.5, 6, 3])),
    Base("Lorentzian doublet", doublet, 6, ([0.5, 0.5, 1, 1, -1.5, -1.5], [2, 2, 4, 4, 0, 0])),
    Base("Gaussian mixture", gaussian_mixture, 5, ([-2, -2, -1, -1, -1], [2, 2, 1, 1, 1])),
    Base("Weibull survival", weibull, 4, (-1, 1)),
    Base("tanh network", network, 13, (-1, 1)),
    Base("eigensolver", eigensolver, 6, (-3, 3), kind="angles"),
    Base("gate synthesis", gate_synthesis, 5, (-3, 3), symmetries=2, kind="angles"),
    Base("elbow arm", elbow_arm, 3, (-3, 3), kind="angles"),
    Base("Lennard-Jones 7", lennard_jones, 21, (-1.2, 1.2), symmetries=6),
    Base("sensor network", lambda y, xp: link_lengths(y.reshape(5, 2), xp) - RANGES, 10),
    Base("Frenkel-Kontorova 32", frenkel_kontorova, 32),
    Base("tensor of rank 2", lambda y, xp: rank_two(y, xp) - TENSOR, 20, (-1, 1), symmetries=4),
    Base("six-hump camel", camel, 2),
    Base("power law", lambda y, xp: y[0] * xp.exp(-y[1] * np.log(T)) + y[2] - FLUX, 3, (0.1, 2)),
    Base("Curie point", curie_point, 4, kind="flat", answer=0),
    Base(
        "least deviations",
        lambda y, xp: xp.mean(abs(DESIGN @ y - READINGS)),
        3,
        kind="kinked",
        answer=PLANE,
    ),
    Base("empty group", empty_group, 3, kind="endless"),
    Base("Heywood case", heywood, 6, (-1, 1), kind="endless"),
]

BY_NAME = {base.name: base for base in APPLIED}
