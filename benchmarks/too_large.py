"""Objectives from real work that the kernel leaves to XLA, for their size or their operations."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from as_written import CNOT, apply
from jax import lax
from jax.scipy.special import gammaln
from objectives import Case
from scipy.integrate import solve_ivp

RNG = np.random.default_rng(2)
QUBITS = 8


def ising_circuit(angles):
    """The energy of a transverse-field Ising chain, after three layers of rotations and CNOTs."""
    state = jnp.zeros((2,) * QUBITS, complex).at[(0,) * QUBITS].set(1)
    for layer in angles.reshape(3, QUBITS):
        for wire, angle in enumerate(layer):
            c, s = jnp.cos(angle / 2), jnp.sin(angle / 2)
            state = apply(jnp.array([[c, -s], [s, c]]), state, [wire])
        for wire in range(QUBITS - 1):
            state = apply(CNOT, state, [wire, wire + 1])
    spins = 1 - 2 * np.indices(state.shape)
    bonds = jnp.sum(jnp.abs(state) ** 2 * np.sum(spins[1:] * spins[:-1], axis=0))
    flips = sum(jnp.vdot(state, jnp.flip(state, wire)).real for wire in range(QUBITS))
    return -bonds - 0.8 * flips


def heavy_tailed_returns(rows):
    variance, returns = 1.0, []
    for shock in RNG.standard_t(6, rows) * (4 / 6) ** 0.5:
        returns.append(0.05 + shock * variance**0.5)
        variance = 0.05 + 0.1 * (returns[-1] - 0.05) ** 2 + 0.85 * variance
    return np.array(returns)


RETURNS = heavy_tailed_returns(5000)


def garch_t(p):
    floor, persistence, share = jnp.exp(p[1]), jax.nn.sigmoid(p[2]), jax.nn.sigmoid(p[3])
    shocks, degrees = RETURNS - p[0], 2 + jnp.exp(p[4])

    def step(variance, shock):
        return floor + persistence * (share * shock**2 + (1 - share) * variance), variance

    scales = lax.scan(step, jnp.var(shocks), shocks)[1] * (degrees - 2)
    tails = (degrees + 1) * jnp.log1p(shocks**2 / scales) + jnp.log(scales)
    return jnp.mean(tails) / 2 + gammaln(degrees / 2) - gammaln((degrees + 1) / 2)


REGIMES = np.cumsum(RNG.choice(3, 1000, p=[0.85, 0.1, 0.05])) % 3
EMISSIONS = RNG.normal(np.array([-1.5, 0, 2])[REGIMES], np.array([0.6, 0.4, 0.8])[REGIMES])


def hidden_markov(p):
    """Three states with Gaussian emissions, by the forward algorithm in logarithms."""
    moves = jax.nn.log_softmax(jnp.c_[jnp.zeros(3), p[6:].reshape(3, 2)], axis=1)
    seen = jax.scipy.stats.norm.logpdf(EMISSIONS[:, None], 2 * p[:3], jnp.exp(p[3:6]))

    def step(belief, likelihoods):
        return jax.nn.logsumexp(belief[:, None] + moves, axis=0) + likelihoods, None

    return -jax.nn.logsumexp(lax.scan(step, seen[0], seen[1:])[0]) / len(seen)


HOURS = np.linspace(0.5, 12, 20)
NOISE = RNG.normal(0, 0.01, 20)


def concentrations(rates):
    """A drug that is absorbed from the gut, and removed by an enzyme that saturates."""

    def slope(_, y, __):
        return jnp.array([-rates[0] * y[0], rates[0] * y[0] - rates[1] * y[1] / (rates[2] + y[1])])

    return diffrax.diffeqsolve(
        diffrax.ODETerm(slope),
        diffrax.Tsit5(),
        0,
        HOURS[-1],
        0.1,
        jnp.array([4.0, 0]),
        saveat=diffrax.SaveAt(ts=HOURS),
        stepsize_controller=diffrax.PIDController(rtol=1e-7, atol=1e-9),
        max_steps=512,
        throw=False,
    ).ys[:, 1]


def measured():
    def slope(_, y):
        return [-1.2 * y[0], 1.2 * y[0] - 0.7 * y[1] / (1.1 + y[1])]

    return solve_ivp(slope, (0, HOURS[-1]), [4, 0], t_eval=HOURS, rtol=1e-9).y[1] + NOISE


MEASURED = measured()


def dosing(log_rates):
    return jnp.sum((concentrations(jnp.exp(log_rates)) - MEASURED) ** 2)


PLACES = np.sort(RNG.uniform(0, 10, 80))
HEIGHTS = np.sin(PLACES) + 0.3 * np.sin(4 * PLACES) + RNG.normal(0, 0.1, 80)


def gaussian_process(logs):
    """The marginal likelihood of a squared-exponential kernel with noise."""
    height, length, noise = jnp.exp(logs)
    gram = height * jnp.exp(-(((PLACES[:, None] - PLACES) / length) ** 2)) + noise * np.eye(80)
    root = jnp.linalg.cholesky(gram)
    white = jax.scipy.linalg.solve_triangular(root, HEIGHTS, lower=True)
    return white @ white / 2 + jnp.sum(jnp.log(jnp.diag(root)))


POWERS = np.abs(np.fft.rfft(RNG.normal(size=10), 32)) ** 2


def phase_retrieval(signal):
    return jnp.mean((jnp.abs(jnp.fft.rfft(signal, 32)) ** 2 - POWERS) ** 2) / 100


TOO_LARGE = [
    Case("8-qubit circuit 24", ising_circuit, 24, np.pi, 200),
    Case("GARCH-t, 5,000 rows 5", garch_t, 5, 1.0, 200),
    Case("hidden Markov, 1,000 rows 12", hidden_markov, 12, 1.0, 200),
    Case("diffrax fit 3", dosing, 3, 0.7, 200),
    Case("Gaussian process, 80 rows 3", gaussian_process, 3, 1.0, 200),
    Case("phase retrieval 10", phase_retrieval, 10, 1.0, 200),
]
