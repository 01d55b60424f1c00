"""More functions from many fields, which a model wrote. jaxgd was developed against them."""

import numpy as np

from auditing.bases import Base, random

LOG_VOLUMES = np.linspace(-0.5, 0.6, 14)
MATURITIES = np.array([0.25, 0.5, 1, 2, 3, 5, 7, 10, 15, 20, 30])
WAVENUMBERS = np.linspace(2, 4.5, 24)


def birch_murnaghan(y, xp):
    """Energies of a crystal, from its least energy, log volume, stiffness and anharmonicity."""
    strains = xp.exp(2 / 3 * (y[1] - LOG_VOLUMES)) - 1
    return y[0] + y[2] * strains**2 * (1 + y[3] * strains)


def nelson_siegel(y, xp):
    """A yield curve, from its level, slope, hump and log rate."""
    ages = xp.exp(y[3]) * MATURITIES
    slopes = -xp.expm1(-ages) / ages
    return y[0] + y[1] * slopes + y[2] * (slopes - xp.exp(-ages))


def epidemic(y, xp):
    """Weekly log prevalence in an SIR model, from the logarithms of two rates and of the seed."""
    contact, recovery = xp.exp(y[:2])
    logs, susceptible = [y[2] - 3], 1
    for _ in range(9):
        susceptible = susceptible * xp.exp(-contact * xp.exp(logs[-1]))
        logs.append(logs[-1] + contact * susceptible - recovery)
    return xp.stack(logs)


def thin_film(y, xp):
    """The reflectance in tenths of a film on silicon, from its thickness, index and absorption."""
    index = y[1] + 0.1j * y[2]
    top, bottom = (1 - index) / (1 + index), (index - 3.9) / (index + 3.9)
    echo = bottom * xp.exp(2j * index * y[0] * WAVENUMBERS)
    amplitudes = (top + echo) / (1 + top * echo)
    return 10 * (amplitudes.real**2 + amplitudes.imag**2)


def fit(model, truth, noise, seed):
    """The residuals of a model against noisy data of its own."""
    exact = model(np.array(truth, float), np)
    data = exact + noise * random(seed, len(exact))
    return lambda y, xp: model(y, xp) - data


def clustered_returns(count):
    returns, variance = [], 1.0
    for shock in random(305, count):
        returns.append(variance**0.5 * shock)
        variance = 0.15 + 0.35 * returns[-1] ** 2 + 0.55 * variance
    return np.array(returns)


SQUARED_RETURNS = clustered_returns(160) ** 2
# Row t holds the squared returns of the 20 days before day t, latest first.
PAST = SQUARED_RETURNS[np.arange(20, 160)[:, None] - np.arange(1, 21)]


def garch(y, xp):
    """GARCH(1, 1) with a memory of 20 days: two log weights and the logit of the persistence."""
    weights = xp.exp(y[1] - xp.logaddexp(0, -y[2]) * np.arange(20))
    variances = xp.exp(y[0]) + PAST @ weights
    return xp.mean(xp.log(variances) + SQUARED_RETURNS[20:] / variances)


LOG_FREQUENCIES = np.log(np.arange(1, 97) / 16)
PERIODOGRAM = 8 / (1 + np.exp(3 * LOG_FREQUENCIES)) + 0.5
PERIODOGRAM *= np.random.default_rng(306).exponential(size=96)


def whittle(y, xp):
    """The likelihood of a spectrum: a star's granulation, with a knee, above white noise."""
    logs = xp.logaddexp(y[0] - xp.logaddexp(0, y[1] * (LOG_FREQUENCIES - y[2])), y[3])
    return xp.mean(logs + PERIODOGRAM * xp.exp(-logs))


FLASHES = np.array([-4.1, -1.3, -0.9, 0.2, 0.45, 0.6, 2.7, 5.2])


def lighthouse(y, xp):
    """The location of a Cauchy distribution, whose likelihood has several peaks."""
    return xp.sum(xp.log1p(((FLASHES - y[0]) / 0.3) ** 2))


TIPS = 1.0 - 2 * (np.arange(16)[:, None] >> np.arange(4) & 1)


def site_patterns(y, xp):
    """The chances of two-state characters on the tree ((A, B), (C, D)), from log branch lengths."""
    kept = xp.exp(-0.4 * xp.exp(y))
    tips = TIPS * kept[:4]
    sisters, sums = 1 + tips[:, ::2] * tips[:, 1::2], tips[:, ::2] + tips[:, 1::2]
    return (sisters[:, 0] * sisters[:, 1] + kept[4] * kept[5] * sums[:, 0] * sums[:, 1]) / 16


SITES = np.random.default_rng(307).multinomial(900, site_patterns(0.4 * random(308, 6), np))


def phylogeny(y, xp):
    """The root can slide along its branch."""
    return -SITES @ xp.log(site_patterns(y, xp)) / 90


def mortality(y, xp):
    """Lee and Carter's log death rates, for 5 ages in 8 years. The trend has no zero or unit."""
    return (y[:5, None] + y[5:10, None] * y[10:]).ravel()


LOG_DEATHS = mortality(np.r_[-1:1:5j, 1.2:0.4:5j, 1:-1:8j], np)
DEATHS = np.random.default_rng(309).poisson(200 * np.exp(LOG_DEATHS)) / 200


def lee_carter(y, xp):
    log_rates = mortality(y, xp)
    return xp.sum(xp.exp(log_rates) - DEATHS * log_rates) / 8


def hydrogen(y, xp):
    """The energy in eV of an orbital of four even-tempered Gaussians. Its norm is free."""
    weights, exponents = y[:4], xp.exp(y[4]) * 4.0 ** np.arange(4)
    sums, products = exponents[:, None] + exponents, exponents[:, None] * exponents
    overlaps = (2 * xp.sqrt(products) / sums) ** 1.5
    energies = overlaps * (3 * products / sums - 2 * xp.sqrt(sums / np.pi))
    return 27.211 * (weights @ energies @ weights) / (weights @ overlaps @ weights)


PEIERLS = np.exp(0.3j * (np.arange(8) - 3.5))


def superconductor(y, xp):
    """The Ginzburg-Landau energy of a square in a magnetic field. The overall phase is free."""
    order = (y[:64] + 1j * y[64:]).reshape(8, 8)
    along, across = order[1:] - PEIERLS * order[:-1], order[:, 1:] - order[:, :-1]
    changes = xp.concatenate([along.ravel(), across.ravel()])
    deficits = 1 - y[:64] ** 2 - y[64:] ** 2
    return xp.sum(changes.real**2 + changes.imag**2) + 0.3 * deficits @ deficits


STATIONS = np.linspace(-3, 3, 14)


def seismic_ray(y, xp):
    """The travel time of a ray, which can pass on either side of a slow body."""
    depths = xp.concatenate([np.array([-0.3]), y, np.array([0.4])])
    squares = ((STATIONS[1:] + STATIONS[:-1]) ** 2 + (depths[1:] + depths[:-1]) ** 2) / 4
    lengths = xp.sqrt(np.diff(STATIONS) ** 2 + xp.diff(depths) ** 2)
    return lengths @ (1 + 0.8 * xp.exp(-squares))


RESIDUES = np.array([1, -1, -1, 1, -1, 1, 1, -1, 1])
FIRST, SECOND = np.triu_indices(len(RESIDUES), 2)
AFFINITIES = (1 + RESIDUES[FIRST] + RESIDUES[SECOND] + 5 * RESIDUES[FIRST] * RESIDUES[SECOND]) / 8
SPANS = 1.0 * ((FIRST[:, None] <= np.arange(8)) & (np.arange(8) < SECOND[:, None]))


def protein(y, xp):
    """Stillinger's AB model: a planar chain of nine residues, given by its bends."""
    headings = xp.cumsum(xp.concatenate([np.zeros(1), y]))
    pull = ((SPANS @ xp.cos(headings)) ** 2 + (SPANS @ xp.sin(headings)) ** 2) ** -3
    return xp.sum(1 - xp.cos(y)) / 4 + 4 * pull @ (pull - AFFINITIES)


INTERACTIONS = np.array([[0, 2.4, 0.6], [1.9, 0, 1.6], [0.3, 2.1, 0]])
LOCAL_WEIGHTS = np.exp(-0.25 * INTERACTIONS)
FEED = np.array([0.35, 0.45, 0.2])


def potentials(log_shares, xp):
    """Chemical potentials in a liquid of three components, by the NRTL model."""
    shares = xp.exp(log_shares)
    totals = shares @ LOCAL_WEIGHTS
    means = shares @ (INTERACTIONS * LOCAL_WEIGHTS) / totals
    return log_shares + means + (LOCAL_WEIGHTS * (INTERACTIONS - means)) @ (shares / totals)


TANGENT = potentials(np.log(FEED), np)


def phase_stability(y, xp):
    """The height of the Gibbs energy above its tangent plane at the feed."""
    log_shares = xp.concatenate([y, np.zeros(1)]) - xp.logaddexp(0, xp.logaddexp(y[0], y[1]))
    return 10 * xp.exp(log_shares) @ (potentials(log_shares, xp) - TANGENT)


FROM, TO = np.array([[0, 1, 2, 3, 4, 5, 6, 7, 0, 2], [1, 2, 3, 4, 5, 6, 7, 0, 4, 5]])
LAP = np.arange(8) * np.pi / 4


def odometry(y, xp):
    """Eight planar poses of a robot, as seen from one another."""
    east, north, headings = y.reshape(3, 8)
    moves = (east[TO] - east[FROM] + 1j * (north[TO] - north[FROM])) * xp.exp(-1j * headings[FROM])
    turns = headings[TO] - headings[FROM]
    return xp.concatenate([moves.real, moves.imag, xp.cos(turns), xp.sin(turns)])


CORNERS = np.column_stack([np.random.default_rng(310).uniform(-1, 1, (12, 2)), np.ones(12)])


def homography(y, xp):
    """The images of points in a plane. The scale of the matrix is free."""
    images = CORNERS @ (np.eye(3) + y.reshape(3, 3))
    return (images[:, :2] / images[:, 2:]).ravel()


AROUND, ALONG = np.random.default_rng(311).uniform([-2.5, -2], [2.5, 2], (30, 2)).T
SCAN = np.column_stack([np.cos(AROUND), np.sin(AROUND), ALONG]) + 0.02 * random(312, 30, 3)
SCAN = SCAN @ np.linalg.qr(random(313, 3, 3))[0] + [0.2, -0.3, 0.1]


def cylinder(y, xp):
    """A point on the axis, its direction, and a radius. The first can slide, the second stretch."""
    offsets, axis = SCAN - y[:3], y[3:6] / xp.sqrt(y[3:6] @ y[3:6])
    return xp.sqrt(xp.sum((offsets - (offsets @ axis)[:, None] * axis) ** 2, axis=1)) - y[6]


CELLS, PAIRS = random(314, 20, 4), np.triu_indices(20, 1)
SIMILARITIES = np.exp(-np.sum((CELLS[PAIRS[0]] - CELLS[PAIRS[1]]) ** 2, axis=1) / 4)
SIMILARITIES /= np.sum(SIMILARITIES)


def embedding(y, xp):
    """The t-SNE loss of 20 points in a plane."""
    points = y.reshape(20, 2)
    squares = xp.sum((points[PAIRS[0]] - points[PAIRS[1]]) ** 2, axis=1)
    return 20 * (SIMILARITIES @ xp.log1p(squares) + xp.log(xp.mean(1 / (1 + squares))))


def swing_up(y, xp):
    """Twelve torques that should leave a pendulum upright and still, by single shooting."""
    angle, speed = 0.2, 0
    for torque in y:
        speed = speed + 0.5 * (torque - xp.sin(angle))
        angle = angle + 0.5 * speed
    return 2 * (1 + xp.cos(angle)) + speed**2 + 0.1 * y @ y


FORCING = np.linspace(0.5, 1.5, 41)


def mass_damper(y, xp):
    """The mean square sway of a tower, from the log stiffness and log damping of its absorber."""
    link = xp.exp(y[0]) + 1j * FORCING * xp.exp(y[1])
    stiffness = 1 + 0.1j * FORCING - FORCING**2 * (1 + 0.1 * link / (link - FORCING**2))
    return xp.mean(1 / (stiffness.real**2 + stiffness.imag**2))


def critical_fluid(y, xp):
    """Van der Waals's Gibbs energy at the critical point, against the log of the free volume."""
    volume = (1 + 2 * xp.exp(y[0])) / 3
    return volume - 3 / volume - 8 / 3 * y[0]


EULER_LOAD = 4 * np.sin(np.pi / 26) ** 2


def column(y, xp):
    """The tilts of six links in a clamped column, at exactly the load that buckles it."""
    return 10 * ((y[0] ** 2 + xp.sum(xp.diff(y) ** 2)) / 2 + EULER_LOAD * xp.sum(xp.cos(y) - 1))


NODES = np.cos(np.linspace(0, np.pi, 25))


def minimax(y, xp):
    """The worst error of a cubic that stands in for x^4. Chebyshev's polynomial is the least."""
    return xp.max(abs(np.vander(NODES, 4) @ y - NODES**4))


FLOWS = np.triu(np.random.default_rng(315).uniform(0.5, 2, (4, 4)), -1)
FLOWS[2, 1] = 0
ROWS, COLUMNS = np.nonzero(FLOWS)


def balancing(y, xp):
    """Sinkhorn's dual, for a block triangular matrix that no finite scaling can balance."""
    logs = xp.concatenate([y, np.zeros(1)])
    return FLOWS[ROWS, COLUMNS] @ xp.exp(logs[ROWS] + logs[4 + COLUMNS]) - xp.sum(y)


def shallow_well(y, xp):
    """The energy of a Gaussian wave packet that spreads for ever, in a well too weak to hold it."""
    return xp.sum(xp.exp(y)) / 2 - 2.5 * xp.exp(-xp.sum(xp.logaddexp(0, -y)) / 2)


VARIED = [
    Base(
        "equation of state",
        fit(birch_murnaghan, [-1, 0.1, 3, 0.3], 0.01, 301),
        4,
        ([-2, -0.3, 1, -0.5], [0, 0.4, 5, 1]),
    ),
    Base(
        "yield curve",
        fit(nelson_siegel, [4, -2, 3, -0.7], 0.03, 302),
        4,
        ([2, -4, -3, -2], [6, 1, 4, 0.5]),
    ),
    Base("epidemic", fit(epidemic, [0.3, -0.7, -1], 0.08, 303), 3, ([-0.5, -1.5, -2], [0.7, 0, 0])),
    Base(
        "thin film",
        fit(thin_film, [1.1, 1.7, 0.3], 0.04, 304),
        3,
        ([0.6, 1.3, 0], [1.8, 2.4, 0.6]),
    ),
    Base("GARCH", garch, 3, ([-2, -2.5, -1.5], [0.5, 0, 1.5])),
    Base("Whittle spectrum", whittle, 4, ([0.5, 1, -1, -2], [3, 4, 1, 0.5])),
    Base("lighthouse", lighthouse, 1, (-6, 6)),
    Base("phylogeny", phylogeny, 6, (-1, 1), symmetries=1),
    Base("Lee-Carter", lee_carter, 18, (-1, 1), symmetries=2),
    Base("hydrogen orbital", hydrogen, 5, ([0.1] * 4 + [-3.5], [1] * 4 + [-1]), symmetries=1),
    Base("superconductor 128", superconductor, 128, (-1, 1), symmetries=1),
    Base("seismic ray", seismic_ray, 12),
    Base("AB protein", protein, 7, (-1.2, 1.2), kind="angles"),
    Base("phase stability", phase_stability, 2),
    Base(
        "pose graph",
        fit(odometry, np.r_[2 * np.sin(LAP), -1.5 * np.cos(LAP), LAP], 0.05, 316),
        24,
        symmetries=3,
    ),
    Base(
        "homography",
        fit(homography, 0.15 * random(317, 9), 0.01, 318),
        9,
        (-0.25, 0.25),
        symmetries=1,
    ),
    Base("cylinder", cylinder, 7, ([-1] * 6 + [0.5], [1] * 6 + [2]), symmetries=2),
    Base("t-SNE", embedding, 40, symmetries=3),
    Base("swing-up", swing_up, 12, (-1, 1)),
    Base("mass damper", mass_damper, 2, ([-1, -3], [0.7, 0])),
    Base("critical fluid", critical_fluid, 1, kind="flat", answer=0),
    Base("Euler column", column, 6, (-1, 1), kind="flat", answer=0),
    Base("minimax cubic", minimax, 4, kind="kinked", answer=np.array([0, 1, 0, -0.125])),
    Base("matrix balancing", balancing, 7, (-1, 1), kind="endless"),
    Base("shallow well", shallow_well, 3, kind="endless"),
]

BY_NAME = {base.name: base for base in VARIED}
