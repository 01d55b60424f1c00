"""Functions that played no part in jaxgd's development. A model wrote them without running it."""

import numpy as np

from auditing.bases import Base, random


def uniform(seed, lower, upper, *shape):
    return np.random.default_rng(seed).uniform(lower, upper, shape)


def misfit(model, truth, noise, seed):
    """What is left between a model and its own predictions, once noise is added to those."""
    clean = model(np.asarray(truth, float), np)
    measured = clean + noise * random(seed, clean.size)
    return lambda y, xp: model(y, xp) - measured


LOG_SUCTIONS = np.linspace(-3, 5, 18)


def water_retention(y, xp):
    """Van Genuchten's curve: the dry and wet contents of a soil, and two logarithms of shape."""
    excess = xp.exp(y[3])
    drained = xp.logaddexp(0, (1 + excess) * (y[2] + LOG_SUCTIONS))
    return y[0] + (y[1] - y[0]) * xp.exp(-drained * excess / (1 + excess))


BANDS = np.geomspace(0.3, 7, 9)


def dust(y, xp):
    """The log flux of a grey body, from its log mass, log temperature and emissivity index."""
    quanta = BANDS * xp.exp(-y[1])
    return y[0] + (3 + y[2]) * np.log(BANDS) - quanta - xp.log(-xp.expm1(-quanta))


STRETCHES = np.linspace(0.1, 1.4, 12)


def rubber(y, xp):
    """Log stresses in tension and in biaxial tension, by Ogden's model with two terms."""
    strains, thinning = np.tile(STRETCHES, 2)[:, None], np.repeat([1.5, 3], 12)[:, None]
    powers = xp.exp(y[2:])
    terms = xp.exp(y[:2] + powers * strains) * -xp.expm1(-thinning * powers * strains) / powers
    return xp.log(xp.sum(terms, axis=1))


CAPITAL, LABOUR = 1.2 * random(401, 2, 30)


def production(y, xp):
    """Log output with a constant elasticity of substitution, and any returns to scale."""
    power = xp.exp(y[2])
    blend = xp.logaddexp(y[1] - power * CAPITAL, -power * LABOUR) - xp.logaddexp(0, y[1])
    return y[0] - y[3] * blend / power


QUAKES = np.sort(
    np.repeat(uniform(402, 0, 36, 12), np.arange(12) % 5 + 1) - 0.4 * np.log(uniform(403, 0, 1, 33))
)
EARLIER = np.tri(33, k=-1)
LAGS = EARLIER * (QUAKES[:, None] - QUAKES)


def hawkes(y, xp):
    """Events that breed others: the log background, log offspring and log rate of forgetting."""
    background, offspring, forgetting = xp.exp(y)
    rates = background + offspring * forgetting * xp.sum(EARLIER * xp.exp(-forgetting * LAGS), 1)
    expected = 40 * background - offspring * xp.sum(xp.expm1(-forgetting * (40 - QUAKES)))
    return (expected - xp.sum(xp.log(rates))) / 10


OFFERS = random(404, 20, 4, 3, 3)  # people, occasions, goods, attributes
TASTES = np.array([1, -0.6, 0.4]) + np.array([1.3, 0, 0]) * random(405, 20, 3)
APPEALS = np.einsum("poga,pa->pog", OFFERS, TASTES) - np.log(-np.log(uniform(406, 0, 1, 20, 4, 3)))
BOUGHT = np.take_along_axis(OFFERS, APPEALS.argmax(2)[..., None, None], 2)
ABSCISSAS, MASSES = np.polynomial.hermite_e.hermegauss(5)
MASSES /= np.sum(MASSES)


def mixed_logit(y, xp):
    """Repeated choices. There are three mean tastes, and the first varies between people."""
    regrets = OFFERS - BOUGHT
    utilities = (regrets @ y[:3])[..., None] + y[3] * regrets[..., :1] * ABSCISSAS
    top = xp.max(utilities, axis=2)
    surprises = xp.sum(top + xp.log(xp.sum(xp.exp(utilities - top[:, :, None]), axis=2)), axis=1)
    least = xp.min(surprises, axis=1)
    return xp.mean(least - xp.log(xp.exp(least[:, None] - surprises) @ MASSES))


LOADINGS = random(407, 10, 3) + np.array([1, 0, 0])
COVARIANCE = LOADINGS @ LOADINGS.T / 3 + np.diag(uniform(408, 0.2, 1.5, 10))


def risk_parity(y, xp):
    """Spinu's portfolio, in which ten assets bear equal risks, from the logs of the holdings."""
    return xp.exp(y) @ COVARIANCE @ xp.exp(y) / 2 - xp.sum(y) / 10


def ramsey(y, xp):
    """The discounted utility of an economy, from the logits of its savings rates in 16 periods."""
    log_kept, log_saved = -xp.logaddexp(0, y), -xp.logaddexp(0, -y)
    ages = np.arange(17)[:, None] - np.arange(16)
    log_output = np.where(ages > 0, 0.4 ** np.abs(ages), 0) @ log_saved - 0.4 ** np.arange(17)
    log_consumption = log_output + xp.concatenate([log_kept, np.zeros(1)])
    return 0.85 ** np.arange(17) @ xp.exp(-log_consumption)


GRID = np.linspace(-1, 1, 14)
WIRE = 0.6 * np.sin(2.5 * GRID)[:, None] * GRID + 0.4 * GRID**2
WIRE[1:-1, 1:-1] = 0


def soap_film(y, xp):
    """The area of a film on a bent square of wire, from its heights at 12 by 12 points."""
    heights = (WIRE + xp.pad(y.reshape(12, 12), 1)) * 6.5
    east, north = xp.diff(heights, axis=0) ** 2, xp.diff(heights, axis=1) ** 2
    triangles = xp.sqrt(1 + east[:, 1:] + north[1:]) + xp.sqrt(1 + east[:, :-1] + north[:-1])
    return xp.sum(triangles) / 13**2 * 2


def nanomagnet(y, xp):
    """The energy of one domain in an oblique field, with uniaxial and cubic anisotropy."""
    return xp.sum(xp.sin(y) ** 2 + 0.15 * xp.sin(2 * y - 0.5) ** 2 - 0.6 * xp.cos(y - 2.2))


JOINTS = np.array([[-1, 0.45], [0, 0.8], [1, 0.45], [-2, 0], [2, 0]])
HEADS, TAILS = np.array([[0, 1, 0, 2, 1, 1, 0], [1, 2, 3, 4, 3, 4, 2]])
INCIDENCE = np.eye(5)[HEADS] - np.eye(5)[TAILS]
BARS = np.linalg.norm(INCIDENCE @ JOINTS, axis=1)


def truss(y, xp):
    """The energy of a loaded shallow arch of seven bars, which can snap through."""
    joints = JOINTS + xp.pad(y, (0, 4)).reshape(5, 2)
    strains = (xp.sum((INCIDENCE @ joints) ** 2, axis=1) / BARS**2 - 1) / 2
    return 10 * BARS @ strains**2 + np.array([0.02, 0.03, 0, 0.08, 0, 0.05]) @ y


LAPLACE = 1j * np.geomspace(0.03, 10, 32)
PLANT = np.exp(-0.3 * LAPLACE) / ((1 + LAPLACE) * (1 + 0.4 * LAPLACE))
WANTED = 1 / (1 + 0.9 * LAPLACE + 0.3 * LAPLACE**2)


def controller(y, xp):
    """The miss in frequency response of a PID loop with a delay, from its three gains."""
    loop = PLANT * (y[0] + y[1] / LAPLACE + y[2] * LAPLACE / (1 + 0.1 * LAPLACE))
    miss = loop / (1 + loop) - WANTED
    return xp.concatenate([miss.real, miss.imag])


SIGNALS = random(409, 4, 16)
PARITIES = np.tanh(2 * SIGNALS[3] * SIGNALS[2]) + 0.4 * SIGNALS[1]


def recurrent(y, xp):
    """Elman's network of three units, which reads four inputs. It has weight decay."""
    feedback, (gains, biases, readout) = y[:9].reshape(3, 3), y[9:].reshape(3, 3)
    state = np.zeros((16, 3))
    for signal in SIGNALS:
        state = xp.tanh(state @ feedback + signal[:, None] * gains + biases)
    return xp.mean((state @ readout - PARITIES) ** 2) + 0.005 * y @ y


TURNS = np.linspace(0, 2 * np.pi, 40, endpoint=False)
SOURCES = np.column_stack([uniform(410, -1, 1, 40), np.sin(3 * TURNS) + np.cos(TURNS)])
SOURCES = np.column_stack([SOURCES, random(411, 40) ** 3 / 3])
RECORDINGS = (SOURCES - SOURCES.mean(0)) @ (np.eye(3) + 0.4 * random(412, 3, 3))


def infomax(y, xp):
    """The likelihood of a matrix that unmixes three independent signals."""
    rows = y.reshape(3, 3)
    outputs, volume = RECORDINGS @ rows.T, rows[0] @ xp.cross(rows[1], rows[2])
    return xp.sum(xp.logaddexp(outputs, -outputs)) / 40 - xp.log(volume**2) / 2


LINES = np.eye(6)[np.array([[0, 0, 1, 1, 2, 3, 4, 2], [1, 2, 2, 3, 4, 5, 5, 3]])]
ADMITTANCES = 1 / (uniform(413, 0.05, 0.15, 8) + 1j * uniform(414, 0.3, 0.7, 8))


def power_grid(y, xp):
    """Meter readings on six buses, from their log voltages and phases. A common phase is free."""
    volts = xp.exp(y[:6] + 1j * y[6:])
    near, far = LINES @ volts
    flows = near * xp.conj(ADMITTANCES * (near - far))
    return xp.concatenate([flows.real, flows.imag, 3 * xp.exp(y[:6])])


AXES = random(415, 9, 3)
AXES /= np.linalg.norm(AXES, axis=1, keepdims=True)
CLICKS = np.random.default_rng(416).binomial(200, (1 + AXES @ [0.5, -0.3, 0.45]) / 2) / 200


def tomography(y, xp):
    """The likelihood of a qubit's state, T T* / trace. T keeps a scale and a unitary factor."""
    upper, lower = (y[:4] + 1j * y[4:]).reshape(2, 2)
    coherence = 2 * xp.sum(upper * xp.conj(lower))
    inversion = np.array([1, 1, -1, -1, 1, 1, -1, -1]) @ y**2
    leanings = AXES @ xp.stack([coherence.real, coherence.imag, inversion]) / (y @ y)
    return -CLICKS @ xp.log1p(leanings) - (1 - CLICKS) @ xp.log1p(-leanings)


DIETS = random(417, 25, 4)
LIPIDS = DIETS @ random(418, 4, 3) * 0.5 + random(419, 25, 3)


def canonical_correlation(y, xp):
    """Minus the correlation between two blends of measurements. Each blend has a free scale."""
    left, right = DIETS @ y[:4], LIPIDS @ y[4:]
    return -(left @ right) / xp.sqrt((left @ left) * (right @ right))


def pentane(y, xp):
    """A force field for five united atoms in space: their bonds, bends and torsions."""
    bonds = xp.diff(y.reshape(5, 3), axis=0)
    lengths = xp.sqrt(xp.sum(bonds**2, axis=1))
    units = bonds / lengths[:, None]
    bends, normals = xp.sum(units[1:] * units[:-1], axis=1), xp.cross(units[:-1], units[1:])
    twists = -xp.sum(normals[1:] * normals[:-1], axis=1) * 9 / 8
    torsions = 0.3 * (1 - twists) + 0.4 * (1 + 3 * twists - 4 * twists**3)
    return 30 * xp.sum((lengths - 1.53) ** 2) + 25 * xp.sum((bends - 1 / 3) ** 2) + xp.sum(torsions)


HARMONICS = np.array([-4, -2, -1, 1, 2, 4])
WAVES = np.exp(2j * np.pi * np.arange(48)[:, None] / 48 * HARMONICS)


def choreography(y, xp):
    """The action of three bodies that share one closed orbit, from its Fourier coefficients.

    A tide keeps the orbit from turning, but it can start at any time.
    """
    coefficients = y[:6] + 1j * y[6:]
    gaps = WAVES @ (coefficients * (1 - np.exp(2j * np.pi * HARMONICS / 3)))
    kinetic = np.tile(HARMONICS**2, 2) @ y**2 / 2
    tide = 0.2 * xp.mean((WAVES @ coefficients).real ** 2)
    return kinetic + tide + xp.mean((0.05 + gaps.real**2 + gaps.imag**2) ** -0.5)


PATCHES = (
    random(420, 15, 5) * np.array([2, 1.4, 0.8, 0.5, 0.3]) @ np.linalg.qr(random(421, 5, 5))[0]
)


def autoencoder(y, xp):
    """Five inputs pass through two units with tied weights. The code can rotate."""
    weights = y[:10].reshape(5, 2)
    codes = PATCHES @ weights
    codes = codes / xp.sqrt(1 + 0.1 * xp.sum(codes**2, axis=1, keepdims=True))
    return (codes @ weights.T + y[10:] - PATCHES).ravel() / 4


def helmholtz(y, xp):
    """The energy of a magnetic bead on the axis of two coils that lie one radius apart."""
    return -xp.sum((1 + (y - np.array([-0.5, 0.5])) ** 2) ** -1.5)


CLOUD = np.stack(np.meshgrid(ABSCISSAS, ABSCISSAS), axis=-1).reshape(25, 2)


def needless_split(y, xp):
    """The likelihood of two clusters at y and -y, for data that form one standard normal."""
    overlaps = CLOUD @ y
    return y @ y / 2 - np.outer(MASSES, MASSES).ravel() @ xp.logaddexp(overlaps, -overlaps)


TRACE = np.repeat([-0.8, 1.0], 4) + 0.08 * random(422, 8)
PLATEAUS = np.repeat(TRACE.reshape(2, 4).mean(1) + np.array([0.6, -0.6]) / 4, 4)


def total_variation(y, xp):
    """Denoising of a step. The answer is two plateaus, which the penalty draws together."""
    return xp.sum((y - TRACE) ** 2) / 2 + 0.6 * xp.sum(abs(xp.diff(y)))


CLAIMS = np.sort(uniform(424, 0, 1, 20)) ** 1.3 * 2


def lomax(y, xp):
    """A heavy tail for claims whose tail is light. The log shape and log scale grow together."""
    return y[1] - y[0] + (1 + xp.exp(y[0])) * xp.mean(xp.logaddexp(0, np.log(CLAIMS) - y[1]))


def overfull_trap(y, xp):
    """Three ions on a line, from the first's place and two log gaps. Their well is too weak."""
    gaps = xp.exp(y[1:])
    places = y[0] + xp.concatenate([np.zeros(1), xp.cumsum(gaps)])
    repulsion = xp.sum(1 / gaps) + 1 / xp.sum(gaps)
    return repulsion - 0.4 * xp.sum((1 + places**2) ** -0.5)


HELD_OUT = [
    Base(
        "water retention",
        misfit(water_retention, [0.7, 4.3, -0.3, -0.2], 0.04, 431),
        4,
        ([0, 3, -1.5, -1.2], [1.5, 5.5, 1.5, 1]),
    ),
    Base(
        "dust spectrum",
        misfit(dust, [0.5, 0.1, 1.7], 0.08, 432),
        3,
        ([-2, -1, 0.5], [2, 1.2, 3]),
    ),
    Base(
        "Ogden rubber",
        misfit(rubber, [0, -3, 0, 1.5], 0.02, 433),
        4,
        ([-1, -4, -0.7, 0.8], [1, -1, 0.6, 1.9]),
    ),
    Base(
        "CES production",
        misfit(production, [0.3, -0.5, -0.2, 0.95], 0.08, 434),
        4,
        ([-1, -1.5, -1.5, 0.5], [1, 1.5, 1, 1.5]),
    ),
    Base("Hawkes process", hawkes, 3, ([-2, -2, -1], [0.5, 0.3, 2])),
    Base("mixed logit", mixed_logit, 4),
    Base("risk parity", risk_parity, 10, (-3, 1)),
    Base("Ramsey savings", ramsey, 16),
    Base("soap film 144", soap_film, 144, (-0.5, 1)),
    Base("nanomagnet", nanomagnet, 1, (-3, 3), kind="angles"),
    Base("snap-through truss", truss, 6, ([-0.3, -1.2] * 3, [0.3, 0.4] * 3)),
    Base("PID tuning", controller, 3, ([0.2, 0.1, 0], [2.5, 2, 1])),
    Base("Elman network", recurrent, 18, (-1, 1)),
    Base("infomax", infomax, 9),
    Base(
        "power grid",
        misfit(power_grid, np.r_[0.04 * random(435, 6), 0.2 * random(436, 6)], 0.02, 437),
        12,
        (-0.4, 0.4),
        symmetries=1,
    ),
    Base("qubit tomography", tomography, 8, (-1, 1), symmetries=5),
    Base("canonical correlation", canonical_correlation, 7, (-1, 1), symmetries=2),
    Base("pentane", pentane, 15, symmetries=6),
    Base("choreography", choreography, 12, (-0.6, 0.6), symmetries=1),
    Base("tied autoencoder", autoencoder, 15, (-1, 1), symmetries=1),
    Base("Helmholtz coils", helmholtz, 1, (-1.5, 1.5), kind="flat", answer=0),
    Base("needless split", needless_split, 2, kind="flat", answer=0),
    Base("total variation", total_variation, 8, kind="kinked", answer=PLATEAUS),
    Base("Lomax tail", lomax, 2, (-1, 2), kind="endless"),
    Base("overfull trap", overfull_trap, 3, (-1, 1), kind="endless"),
]

BY_NAME = {base.name: base for base in HELD_OUT}
