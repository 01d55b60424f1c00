"""Objectives as their users write them: Python loops, small matrices, complex numbers, scans."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from objectives import Case

RNG = np.random.default_rng(1)


def pose(angles, xp=jnp):
    """The hand of a six-joint arm, by Denavit and Hartenberg's matrices."""
    links = (1, 0, 1, -1, 1, 0), (0, 0.43, 0.02, 0, 0, 0), (0.67, 0, 0.15, 0.43, 0, 0.06)
    hand = xp.eye(4)
    for angle, twist, length, offset in zip(angles, *links, strict=True):
        c, s, flat = xp.cos(angle), xp.sin(angle), 1 - abs(twist)
        hand = hand @ xp.array(
            [
                [c, -s * flat, s * twist, length * c],
                [s, c * flat, -c * twist, length * s],
                [0, twist, flat, offset],
                [0, 0, 0, 1.0],
            ]
        )
    return hand[:3]


GOAL = pose([0.3, -0.5, 0.8, 0.4, 1, -0.2], np)


def arm(angles):
    return jnp.sum((pose(angles) - GOAL) ** 2)


def prey(rates):
    u, v, seen = 1.0, 0.5, []
    for _ in range(40):
        u, v = u + 0.1 * u * (rates[0] - rates[1] * v), v + 0.1 * v * (rates[2] * u - rates[3])
        seen.append(u)
    return seen


PREY = prey([1, 0.8, 0.6, 0.9]) + RNG.normal(0, 0.02, 40)


def euler(log_rates):
    return jnp.sum((jnp.stack(prey(jnp.exp(log_rates))) - PREY) ** 2)


def infected(rates, xp=jnp):
    """An SIR epidemic, by Runge and Kutta's method."""

    def slope(y):
        caught = rates[0] * y[0] * y[1]
        return xp.array([-caught, caught - rates[1] * y[1]])

    y, seen = xp.array([1.0, 0.05 * rates[2]]), []
    for _ in range(12):
        k1 = slope(y)
        k2 = slope(y + 0.25 * k1)
        k3 = slope(y + 0.25 * k2)
        k4 = slope(y + 0.5 * k3)
        y = y + (k1 + 2 * k2 + 2 * k3 + k4) / 12
        seen.append(y[1])
    return xp.stack(seen)


CASES_SEEN = infected([1.8, 0.6, 0.8], np) + RNG.normal(0, 0.005, 12)


def epidemic(log_rates):
    return 10 * jnp.sum((infected(jnp.exp(log_rates)) - CASES_SEEN) ** 2)


def on_qubits(*gates):
    return functools.reduce(np.kron, gates)


EYE, X, Y, Z = np.eye(2), np.eye(2)[::-1], np.array([[0, -1j], [1j, 0]]), np.diag([1.0, -1.0])
HAMILTONIAN = on_qubits(Z, Z, EYE) + on_qubits(EYE, Z, Z) + 0.4 * on_qubits(Y, EYE, X)
HAMILTONIAN += 0.7 * (on_qubits(X, EYE, EYE) + on_qubits(EYE, X, EYE) + on_qubits(EYE, EYE, X))
CNOT = np.eye(4)[[0, 1, 3, 2]].reshape(2, 2, 2, 2)


def apply(gate, state, wires):
    count = len(wires)
    state = jnp.tensordot(gate, state, (list(range(count, 2 * count)), wires))
    return jnp.moveaxis(state, range(count), wires)


def circuit(angles):
    """The energy of three qubits after two layers of rotations and CNOTs."""
    state = jnp.zeros((2, 2, 2), complex).at[0, 0, 0].set(1)
    for layer in angles.reshape(2, 3, 2):
        for wire, (tilt, phase) in enumerate(layer):
            c, s, turn = jnp.cos(tilt / 2), jnp.sin(tilt / 2), jnp.exp(0.5j * phase)
            state = apply(jnp.array([[c / turn, -s / turn], [s * turn, c * turn]]), state, [wire])
        for wire in range(2):
            state = apply(CNOT, state, [wire, wire + 1])
    return jnp.real(jnp.vdot(state, HAMILTONIAN @ state.ravel()))


def simulated_returns(rows):
    variance, returns = 1.0, []
    for shock in RNG.normal(size=rows):
        returns.append(shock * variance**0.5)
        variance = 0.1 + 0.25 * returns[-1] ** 2 + 0.65 * variance
    return np.array(returns)


RETURNS = simulated_returns(500)


def garch(p):
    floor, persistence, share = jnp.exp(p[1]), jax.nn.sigmoid(p[2]), jax.nn.sigmoid(p[3])

    def step(variance, shock):
        following = floor + persistence * (share * shock**2 + (1 - share) * variance)
        return following, jnp.log(variance) + shock**2 / variance

    return jnp.mean(lax.scan(step, jnp.ones(()), RETURNS - p[0])[1]) * 5


TRACK = np.cumsum(np.cumsum(RNG.normal(0, 0.1, 300)) + RNG.normal(0, 0.6, 300))
TRACK += RNG.normal(0, 0.7, 300)


def kalman(log_variances):
    """The likelihood of a local linear trend."""
    move, variances = jnp.array([[1.0, 1.0], [0.0, 1.0]]), jnp.exp(log_variances)

    def step(belief, seen):
        mean, spread = move @ belief[0], move @ belief[1] @ move.T + jnp.diag(variances[:2])
        surprise, total = seen - mean[0], spread[0, 0] + variances[2]
        gain = spread[:, 0] / total
        belief = mean + gain * surprise, spread - jnp.outer(gain, spread[0])
        return belief, jnp.log(total) + surprise**2 / total

    return jnp.mean(lax.scan(step, (jnp.zeros(2), 10 * jnp.eye(2)), TRACK)[1]) * 5


WAVENUMBERS = 2 * np.pi / np.linspace(0.45, 0.7, 24)


def coating(p):
    """The mean reflectance of five thin films on glass."""
    field, slope = 1.0, 1.52
    for index, depth in zip([1.38, 2.3, 1.38, 2.3, 1.38], 0.1 + 0.05 * p, strict=True):
        c, s = jnp.cos(WAVENUMBERS * index * depth), jnp.sin(WAVENUMBERS * index * depth)
        field, slope = c * field + 1j * s * slope / index, 1j * index * s * field + c * slope
    return 10 * jnp.mean(jnp.abs((field - slope) / (field + slope)) ** 2)


AS_WRITTEN = [
    Case("arm 6", arm, 6, 3.0, 4096),
    Case("40 Euler steps 4", euler, 4, 0.5, 1024),
    Case("12 Runge-Kutta steps 3", epidemic, 3, 0.5, 1024),
    Case("3-qubit circuit 12", circuit, 12, np.pi, 1024),
    Case("GARCH, 500 rows 4", garch, 4, 1.0, 1024),
    Case("Kalman filter, 300 rows 3", kalman, 3, 1.0, 1024),
    Case("thin films 5", coating, 5, 1.0, 1024),
]
