"""A method of your own, written for one start and run in the pool: resilient propagation."""

import jax
import jax.numpy as jnp

import jaxgd


class Rprop(jaxgd.Method):
    """Each variable has its own step, which grows while its slope keeps its sign."""

    grow: float = 1.2
    shrink: float = 0.5

    def init(self, problem, x):
        return 0.1 * problem.length

    def propose(self, problem, point, sizes):
        return jaxgd.Proposal(point.x - sizes * jnp.sign(point.grad)), sizes

    def update(self, problem, point, trial, outcome, sizes):
        return sizes * jnp.where(point.grad * trial.grad > 0, self.grow, self.shrink)


def himmelblau(z):
    return (z[0] ** 2 + z[1] - 11) ** 2 + (z[0] + z[1] ** 2 - 7) ** 2


starts = jaxgd.sample(jax.random.key(0), 4096, bounds=(-5, 5), like=jnp.zeros(2))
print(jaxgd.multistart(himmelblau, starts, method=Rprop()))
