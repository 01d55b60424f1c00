"""The kernel must agree with `jax.vmap` on random programs and their gradients.

Run this file with two numbers to try that range of seeds.
"""

import sys

import jax
import numpy as np
import pytest
from random_programs import random_inputs, random_program
from running import TARGETS, through_kernel, through_vmap


def disagreement(seed, dtype, cpu):
    """The share of entries that differ by more than rounding can explain, in each row."""
    program, (shared, rows) = random_program(seed), random_inputs(seed, dtype)
    with jax.default_device(jax.devices("cpu")[0]):
        reference, eps = through_vmap(program, shared, rows), np.finfo(dtype).eps

    def flat(results):
        leaves = [np.reshape(leaf, (len(leaf), -1)) for leaf in jax.tree.leaves(results)]
        return np.concatenate(leaves, axis=1).astype(float)

    def jittered(array):
        return array * (1 + 4 * eps * rng.integers(-4, 5, array.shape)).astype(dtype)

    rng = np.random.default_rng(seed)
    found, expected = (
        flat(through_kernel(program, shared, rows, cpu)),
        flat(reference(shared, rows)),
    )
    nearby = np.stack([flat(reference(*jax.tree.map(jittered, (shared, rows)))) for _ in range(8)])
    with np.errstate(invalid="ignore", over="ignore"):
        same = np.isclose(found, expected, 1000 * eps, 1000 * eps, equal_nan=True)
        is_steady = np.isclose(nearby, expected, 0, 0, equal_nan=True)
        noise = np.where(is_steady, 0, np.nan_to_num(abs(nearby - expected), nan=np.inf)).max(
            axis=0
        )
        return ~(same | (abs(found - expected) <= 16 * noise) | (noise == np.inf))


@pytest.mark.parametrize("seed", range(24))
def test_random_programs(seed, dtype):
    seed, cpus = 2 * seed + (dtype == np.float32), list(TARGETS.values())
    assert not disagreement(seed, dtype, cpus[seed // 2 % len(cpus)]).any()


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[1:])):
        dtype = np.float32 if seed % 2 else np.float64
        with jax.enable_x64(dtype == np.float64):
            wrong = disagreement(seed, dtype, list(TARGETS.values())[seed // 2 % len(TARGETS)])
        jax.clear_caches()
        print(
            seed,
            f"differs in rows {np.flatnonzero(wrong.any(axis=1))}" if wrong.any() else "agrees",
        )
