"""Seeded random programs, made of every kind of operation that the kernel takes.

A program is a function of (shared, row). It keeps a pool of real arrays, and each step adds one.
"""

import math
import random

import jax
import jax.numpy as jnp
import jax.scipy.special as special
import numpy as np
from jax import lax

SHAPES = [(), (1,), (2,), (3,), (5,), (17,), (20,), (70,), (2, 3), (4, 4), (3, 20), (20, 3)]
SHAPES += [(18, 18), (19, 17), (2, 2, 2, 2, 2), (17, 2, 18), (6, 6), (5, 7)]
SMOOTH = [jnp.sin, jnp.cos, jnp.tanh, jnp.arctan, jnp.arcsinh, jnp.square, jnp.negative, jnp.sinc]
SMOOTH += [jax.scipy.stats.cauchy.cdf]
SMOOTH += [jax.nn.softplus, jax.nn.sigmoid, special.erf, special.erfc, special.i0e, special.i1e]
OTHERS = [jnp.exp, jnp.expm1, jnp.exp2, jnp.log, jnp.log1p, jnp.log2, jnp.sqrt, lax.rsqrt, jnp.cbrt]
OTHERS += [jnp.tan, jnp.arcsin, jnp.arccos, jnp.arctanh, jnp.sinh, jnp.cosh, jnp.abs, jax.nn.relu]
OTHERS += [
    jnp.floor,
    jnp.ceil,
    jnp.round,
    jnp.sign,
    jnp.nan_to_num,
    lambda x: x**3,
    lambda x: x**-2,
]
OTHERS += [lambda x: special.gammaln(1 + x * x), lambda x: special.digamma(2 + x * x)]
BINARY = [jnp.add, jnp.add, jnp.subtract, jnp.multiply, jnp.multiply, jnp.divide, jnp.maximum]
BINARY += [
    jnp.minimum,
    jnp.hypot,
    jnp.arctan2,
    jnp.logaddexp,
    lambda a, b: (1 + a * a) ** jnp.sin(b),
]


@jax.custom_jvp
def leaning(x):
    return 2 * x


leaning.defjvp(lambda x, dx: (leaning(*x), jnp.cos(x[0]) * dx[0]))


@jax.custom_vjp
def sloping(x):
    return x + 1


sloping.defvjp(lambda x: (sloping(x), x), lambda x, dy: (jnp.tanh(x) * dy,))


class Program:
    def __init__(self, seed, pool, depth=0):
        self.rng, self.pool, self.depth = random.Random(seed), list(pool), depth

    def run(self, steps):
        kinds = [name for name in vars(Program) if name.startswith("step_")]
        kinds += ["step_unary", "step_binary", "step_binary"] * 2
        for _ in range(steps):
            self.pool.append(getattr(self, self.rng.choice(kinds))(self.pick()))
        return self.pool[-steps:]

    def pick(self, shape=None):
        """Recent arrays are likelier. One that lacks the shape is cut or repeated."""
        array = self.pool[-1 - min(int(self.rng.expovariate(0.3)), len(self.pool) - 1)]
        if shape is None or shape == array.shape:
            return array
        return jnp.resize(array, shape) if array.ndim else jnp.broadcast_to(array, shape)

    def shaped(self, x):
        return x if x.ndim else self.pick(self.rng.choice(SHAPES[2:]))

    def axis(self, x):
        return self.rng.randrange(x.ndim)

    def indices(self, shape, length):
        """Some are out of range. They are constant, the same in all rows, or each row's own."""
        if self.rng.random() < 0.3:
            numbers = [self.rng.randint(-length - 2, length + 2) for _ in range(math.prod(shape))]
            return np.reshape(numbers, shape).astype(np.int32)
        source = self.rng.choice(self.pool[:4])
        return lax.stop_gradient(jnp.resize(source.ravel(), shape) * length).astype(jnp.int32)

    def inner(self):
        """A random function from some arrays to as many of the same shapes."""
        seed, pool, depth = self.rng.random(), list(self.pool), self.depth + 1

        def function(*arrays):
            program = Program(seed, [*pool, *arrays], depth)
            program.run(2 if depth < 3 else 0)
            results = [
                jnp.tanh(program.pick(a.shape)) / 2 + program.pick(a.shape) / 4 for a in arrays
            ]
            if (
                len(arrays) > 1
                and arrays[0].shape == arrays[1].shape
                and program.rng.random() < 0.5
            ):
                results[:2] = program.rng.choice([(arrays[1], arrays[0]), (arrays[1], results[0])])
            return tuple(results)

        return function

    def step_unary(self, x):
        return self.rng.choice(self.rng.choice([SMOOTH, OTHERS, [leaning, sloping, *SMOOTH]]))(x)

    def step_binary(self, x):
        shape = tuple(self.rng.choice([n, n, n, 1]) for n in x.shape)
        other = self.rng.choice([self.pick(shape), self.pick(shape), 0.0, 1.0, -1.0, 0.3])
        return self.rng.choice(BINARY)(*self.rng.choice([(x, other), (other, x)]))

    def step_where(self, x):
        test = (self.pick(x.shape) > 0.1) ^ (jnp.isfinite(x) & ~(self.pick(()) <= -0.2))
        return jnp.where(test, x, self.pick(x.shape)) + self.rng.choice([test, jnp.any(test)])

    def step_integers(self, x):
        a, b = self.indices(x.shape, 9), jnp.asarray(self.indices(x.shape, 3))
        ops = [lax.div, lax.rem, jnp.floor_divide, lax.max, lax.bitwise_xor, lax.shift_left]
        ops += [lax.shift_right_logical, lax.shift_right_arithmetic, lax.mul, lax.sub]
        return x + (self.rng.choice(ops)(jnp.asarray(a), b) % 7).astype(x.dtype)

    def step_rearrange(self, x):
        x = self.shaped(x)
        axis, order = self.axis(x), self.rng.sample(range(x.ndim), x.ndim)
        return self.rng.choice(
            [
                lambda: x.transpose(order),
                lambda: jnp.flip(x, axis),
                lambda: jnp.roll(x, self.rng.randint(-3, 3), axis),
                lambda: x.reshape(x.shape[::-1]),
                lambda: x.ravel()[self.rng.randrange(x.size) :: self.rng.randint(1, 3)],
                lambda: jnp.diff(x, axis=axis, prepend=0.5),
                lambda: jnp.tile(x.ravel()[:9], (2, 3)),
                lambda: jnp.stack([*jnp.moveaxis(x, axis, 0)][:4][::-1], -1),
                lambda: jnp.concatenate([x.ravel()[:0], x.ravel()[:30], self.pick((2,))]),
                lambda: jnp.concatenate(jnp.split(x, [1], axis)[::-1], axis),
                lambda: jnp.diag(jnp.resize(x, self.rng.choice([(3,), (5, 5), (18,)]))),
            ]
        )()

    def step_pad(self, x):
        x = self.shaped(x) if x.size < 100 else x.ravel()[:40]
        config = [
            (self.rng.randint(-(n > 2), 2), self.rng.randint(-(n > 2), 1), 0) for n in x.shape
        ]
        config[-1] = (*config[-1][:2], self.rng.randint(0, 1))
        padded = lax.pad(
            x, self.rng.choice([jnp.zeros((), x.dtype), lax.stop_gradient(self.pick(()))]), config
        )
        return padded + self.pick(padded.shape)

    def step_reduce(self, x):
        x = self.shaped(x)
        axis = self.axis(x)
        ops = [
            jnp.sum,
            jnp.sum,
            jnp.max,
            jnp.min,
            jnp.std,
            jax.nn.logsumexp,
            jnp.cumsum,
            lax.cummax,
        ]
        ops += [
            lambda x, k: jnp.prod(1 + jnp.sin(x) / 9, k),
            lambda x, k: jnp.sum(x),
            jax.nn.softmax,
        ]
        ops += [lambda x, k: x - x.mean(k, keepdims=True), lambda x, k: jnp.cumprod(jnp.cos(x), k)]
        ops += [lambda x, k: jnp.broadcast_to(x.sum(k, keepdims=True), x.shape)]
        return self.rng.choice(ops)(x, axis)

    def step_order(self, x):
        x = self.rng.choice([array for array in self.pool[:4] if array.ndim])
        axis = self.axis(x)
        return self.rng.choice(
            [
                lambda: jnp.sort(x, axis),
                lambda: jnp.argsort(x, axis).astype(x.dtype),
                lambda: jnp.take_along_axis(x, jnp.argmax(x, axis, keepdims=True), axis),
                lambda: jnp.take(x, jnp.argmax(x, 0), axis=-1, mode="clip"),
                lambda: jnp.argmin(x, axis).astype(x.dtype),
                lambda: lax.top_k(jnp.nan_to_num(x), 1)[0],
                lambda: jnp.interp(x, jnp.linspace(-1, 1, 20, dtype=x.dtype), self.pick((20,))),
            ]
        )()

    def step_product(self, x):
        sizes = {letter: self.rng.choice([1, 2, 3, 4, 18, 35]) for letter in "ijk"} | {"b": 2}
        spec = self.rng.choice(
            [
                "ij,jk->ik",
                "ij,j->i",
                "i,ij->j",
                "i,i->",
                "bij,bkj->kbi",
                "ij,ij->",
                "i,j->ij",
                "ij,kj->ik",
            ]
        )
        shapes = [tuple(map(sizes.get, side)) for side in spec.split("->")[0].split(",")]
        return jnp.einsum(spec, *map(self.pick, shapes)) / sizes["j"]

    def step_gather(self, x):
        x = self.shaped(x)
        indices = self.indices(self.rng.choice([(), (2,), (19,), (2, 3)]), len(x))
        return self.rng.choice(
            [
                lambda: x.at[indices].get(mode="fill", fill_value=0.7),
                lambda: x.at[..., indices].get(mode="clip"),
                lambda: x.at[indices, indices].get(mode="clip") if x.ndim > 1 else x,
                lambda: lax.dynamic_slice_in_dim(x, self.indices((), len(x)), (len(x) + 1) // 2),
            ]
        )()

    def step_scatter(self, x):
        x = self.shaped(x)
        several, one = (
            self.indices(self.rng.choice([(2,), (21,), (2, 3)]), len(x)),
            self.indices((), len(x)),
        )
        mode = self.rng.choice(["drop", "clip"])
        return self.rng.choice(
            [
                lambda: x.at[several].add(self.pick(x[several].shape), mode=mode),
                lambda: x.at[..., several].subtract(self.pick(x[..., several].shape), mode=mode),
                lambda: x.at[one].set(self.pick(x.shape[1:]), mode=mode),
                lambda: x.at[one].multiply(self.pick(x.shape[1:]), mode=mode, unique_indices=True),
                lambda: x + lax.stop_gradient(x).at[several].max(0.25, mode=mode),
                lambda: x.at[1:].set(x[:-1]),
                lambda: lax.dynamic_update_slice_in_dim(x, x[::2], one, 0),
            ]
        )()

    def step_complex(self, x):
        z, w = lax.complex(x, self.pick(x.shape)), jnp.exp(1j * self.pick(x.shape))
        z = jnp.where(jnp.abs(z) < 5, z, 1j)  # JAX leaves infinite parts to each back end
        w = jnp.where(jnp.isfinite(w), w, 1)
        ops = [jnp.sin, jnp.cos, jnp.tanh, jnp.exp, jnp.conj, lambda z: z**3, lambda z: z / w]
        ops += [lambda z: jnp.log(z + 6), lambda z: jnp.sqrt(z + 6), lambda z: (z + 6) ** w]
        ops += [
            lambda z: jnp.vdot(z, w),
            lambda z: jnp.prod(w + z / 99),
            lambda z: jnp.cumsum(z * w),
            lambda z: jnp.roll(z.ravel(), 1),
        ]
        ops += [lambda z: lax.fori_loop(0, 40, lambda _, z: z * w + 0.1, z)]
        return self.rng.choice([jnp.real, jnp.imag, lambda z: jnp.abs(z + 0.01)])(
            self.rng.choice(ops)(z)
        )

    def step_solve(self, x):
        size = self.rng.choice([1, 2, 3, 7])
        noise, side = (jnp.sin(jnp.nan_to_num(self.pick(s))) for s in ((size, size), (size, 2)))
        eye = jnp.eye(size, dtype=x.dtype)
        general, positive = (noise + 2 * size * eye)[::-1], noise @ noise.T + eye
        options = {"lower": self.rng.random() < 0.5, "trans": self.rng.randint(0, 1)}
        return self.rng.choice(
            [
                lambda: jnp.linalg.solve(general, side),
                lambda: jnp.linalg.inv(jnp.stack([general, positive])),
                lambda: jnp.linalg.slogdet(general)[1] + jnp.linalg.det(general / size),
                lambda: jax.scipy.linalg.lu_solve(jax.scipy.linalg.lu_factor(general), side),
                lambda: jnp.linalg.cholesky(positive),
                lambda: jax.scipy.linalg.solve_triangular(general[::-1], side, **options),
                lambda: jnp.linalg.eigvalsh(
                    noise + 3 * size * jnp.diag(jnp.arange(size, dtype=x.dtype))
                ),
            ]
        )()

    def step_scan(self, x):
        if self.depth > 1:
            return x
        length, body = self.rng.choice([1, 2, 3, 9]), self.inner()
        rows = self.pick((length, *self.rng.choice(SHAPES[:10])))

        def turn(carry, row):
            *carry, output = body(*carry, row)
            return tuple(carry), output

        carry, stack = lax.scan(
            turn, (x, self.pick(x.shape)), rows, reverse=self.rng.random() < 0.3
        )
        self.pool += carry
        return stack

    def step_while(self, x):
        if self.depth > 1:
            return x
        limit, body = jnp.abs(self.indices((), 3) % 5), self.inner()
        first = lax.stop_gradient((x, self.pick(x.shape)))
        code, constants = jax.closure_convert(body, *first)
        constants = lax.stop_gradient(constants)
        last = lax.while_loop(
            lambda c: c[0] < limit, lambda c: (c[0] + 1, code(*c[1], *constants)), (0, first)
        )[1]
        return x + lax.stop_gradient(last[0] - last[1])

    def step_vectorised_while(self, x):
        def counted(limit):
            return lax.while_loop(lambda c: c[0] < limit, lambda c: (c[0] + 1, c[1] / 2), (0, 1.0))[
                1
            ]

        return x * jax.vmap(counted)(jnp.ravel(self.indices(x.shape, 3) % 5)).reshape(
            x.shape
        ).astype(x.dtype)

    def step_branch(self, x):
        if self.depth > 1:
            return x
        branches = [self.inner() for _ in range(self.rng.choice([2, 3]))]
        *others, result = lax.switch(self.indices((), 2), branches, x, self.pick())
        self.pool += others
        return result

    def step_call(self, x):
        if self.depth > 1:
            return x
        function = self.rng.choice([jax.jit, jax.checkpoint])(self.inner())
        return function(*function(x, self.pick()))[0]


def random_program(seed, steps=7):
    """It returns some of its arrays, and the gradient of a sum of them."""

    def arrays(shared, row):
        return Program(seed, [*shared, *row]).run(steps)

    def with_gradient(shared, row):
        results, back = jax.vjp(lambda row: arrays(shared, row)[-3:], row)
        return results, back([jnp.ones_like(result) for result in results])

    return with_gradient


def random_inputs(seed, dtype, rows=40):
    """A quarter of the rows hold a NaN, an infinity, a zero or a huge number."""
    rng, edges = np.random.default_rng(seed), [np.nan, np.inf, -np.inf, 0, 1e9, -3e15]
    shapes = [SHAPES[n] for n in rng.integers(len(SHAPES), size=4)]
    shapes[2] = shapes[2] or (3,)
    shared = [rng.normal(0, 0.7, shape).astype(dtype) for shape in shapes[:2]]
    own = [rng.normal(0, 0.7, (rows, *shape)).astype(dtype) for shape in shapes[2:]]
    for row in range(0, rows, 4):
        table = own[rng.integers(2)].reshape(rows, -1)
        table[row, rng.integers(table.shape[1])] = rng.choice(edges)
    return shared, own
