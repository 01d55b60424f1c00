"""Basin hopping."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from objectives import lennard_jones, rastrigin

import jaxgd
from jaxgd import Each, basin_hopping
from jaxgd.search import basins

KEY = jax.random.key(0)
STARTS = np.random.default_rng(0).uniform(-5, 5, (8, 6))


def shifted(x, centre=1.0):
    return rastrigin(x - centre)


def assert_same_walks(found, expected):
    for name in ("x", "value", "found_at", "evaluations"):
        assert_array_equal(getattr(found, name), getattr(expected, name))


def test_walkers_find_what_their_starts_miss(dtype):
    assert jaxgd.multistart(shifted, STARTS).best.value > 5
    runs = basin_hopping(shifted, STARTS, key=KEY)
    assert runs.converged.all() and runs.backend == "kernel" and np.all(runs.found_at > 0)
    assert_allclose(runs.x, 1, atol=100 * np.finfo(dtype).eps ** 0.75)
    assert "8 of 8 walkers found it" in str(runs)

    hops, bests = runs.best_by_hop
    assert hops[0] == 0 and hops[-1] == 1000 and np.all(np.diff(bests) <= 0)
    assert_array_equal(bests < 0.5, hops[None] >= np.asarray(runs.found_at)[:, None])


def test_in_any_units():
    def f(x, units, scale):
        return scale * shifted(x / units)

    units = np.geomspace(1e-6, 1e6, 6)
    for scale, count in (1e-12, 8), (1e12, 8), (1.0, 1):
        runs = basin_hopping(f, STARTS[:count] * units, key=KEY, args=(units, scale))
        assert_allclose(runs.x / units, 1, atol=1e-6)


def test_a_cluster_of_19_atoms():
    starts = np.random.default_rng(0).uniform(-1.3, 1.3, (8, 57))
    best = basin_hopping(lennard_jones, starts, key=KEY, hops=150).best
    assert best.converged and best.degenerate
    assert_allclose(best.value, -72.659782, atol=1e-6)


def test_a_walk_depends_on_its_key_and_not_on_its_legs(monkeypatch):
    def walk(key):
        return basin_hopping(shifted, STARTS, key=key, hops=40)

    first = walk(KEY)
    assert not np.array_equal(walk(jax.random.key(1)).evaluations, first.evaluations)
    monkeypatch.setattr(basins, "_LEG_SECONDS", 0)
    assert_same_walks(walk(KEY), first)


def test_a_target_ends_the_search_for_all():
    runs = basin_hopping(shifted, STARTS, key=KEY, hops=10**6, target=1e-6)
    assert runs.best.value < 1e-6 and runs.best_by_hop[0][-1] < 1000


def test_bounds_each_and_maximize():
    def f(p, centre):
        return jnp.where(jnp.all(jnp.abs(p["x"]) <= 5), -shifted(p["x"], centre), 1e9)

    options = {"args": (Each([-2.0, 6.0]),), "bounds": (-5, 5), "maximize": True}
    runs = basin_hopping(f, {"x": STARTS[:, :3]}, key=KEY, hops=300, **options)
    assert runs.found_at.shape == (2, 8)
    assert_allclose(runs.best.x["x"], [[-2] * 3, [5] * 3], atol=1e-8)


def test_a_move_of_ones_own_runs_on_the_kernel():
    def move(key, x):
        first, second = jax.random.split(key)
        return x.at[jax.random.randint(first, (), 0, 3)].add(jax.random.normal(second))

    runs = basin_hopping(shifted, STARTS, key=KEY, hops=300, move=move)
    assert runs.backend == "kernel"
    assert_allclose(runs.x[:, :3], 1, atol=1e-8)
    assert np.abs(runs.x[:, 3:] - 1).max() > 2


def test_a_given_temperature_decides_whether_a_barrier_is_crossed():
    def ridge(x):
        return -4 * jnp.cos(2 * np.pi * x) + 2 * jnp.exp(-(x**2) / 2) + jnp.tanh(x) + x**2 / 100

    def best(temperature):
        options = {"step": 1.0, "temperature": temperature, "hops": 300}
        return basin_hopping(ridge, np.full(8, 3.0), key=KEY, **options).x

    assert np.all(best(0.0) > 0) and np.mean(best(0.7) < 0) > 0.5


def test_no_hop_is_a_plain_descent_and_many_go_down_an_endless_stair():
    runs = basin_hopping(shifted, STARTS, key=KEY, hops=0)
    assert_allclose(runs.x, jaxgd.multistart(shifted, STARTS).x, atol=1e-8)
    runs = basin_hopping(lambda x: x[0] + jnp.cos(3 * x[0]), STARTS[:, :1], key=KEY, hops=2000)
    assert runs.best.value < -100


def test_under_jit_and_vmap():
    def search(key, centre):
        return basin_hopping(shifted, STARTS, key=key, args=(centre,), target=1e-6).best.x

    centres = jnp.array([1.0, -0.5])
    found = jax.jit(jax.vmap(search))(jax.random.split(KEY), centres)
    assert_allclose(found, np.repeat(centres[:, None], 6, 1), atol=1e-8)


def test_on_xla():
    runs = basin_hopping(shifted, STARTS[:, :2], key=KEY, hops=200, backend="xla")
    assert runs.backend == "xla" and runs.converged.all()
    assert_allclose(runs.x, 1, atol=1e-8)


def test_a_killed_search_resumes_in_the_middle_of_its_walks(tmp_path, monkeypatch):
    def search(**options):
        return basin_hopping(shifted, STARTS, **{"key": KEY, "hops": 60} | options)

    def leg(self, walkers, until, is_last=False):
        begun.append(int(walkers.descents.max()))
        if len(begun) == 21:
            raise KeyboardInterrupt
        return whole_leg(self, walkers, until, is_last)

    unbroken, whole_leg, begun = search(), basins._Search.leg, []
    monkeypatch.setattr(basins, "_LEG_SECONDS", 0)
    monkeypatch.setattr(basins._Search, "leg", leg)
    with pytest.raises(KeyboardInterrupt):
        search(checkpoint=tmp_path)
    (tmp_path / "walkers-1.npz").write_bytes(b"damaged")
    assert_same_walks(search(checkpoint=tmp_path), unbroken)
    assert begun[20:22] == [20, 19]
    assert_same_walks(search(checkpoint=tmp_path, hops=70), search(hops=70))
    for other in {"key": jax.random.key(1)}, {"hops": 5}, {"step": 1.0}, {"args": (2.0,)}:
        with pytest.raises(ValueError, match="left untouched"):
            search(checkpoint=tmp_path, **{"hops": 70} | other)
    with pytest.raises(ValueError, match="left untouched"):
        jaxgd.multistart(shifted, STARTS, checkpoint=tmp_path)


def test_a_best_that_was_seen_once_is_said_first():
    assert "basin_hopping" in str(jaxgd.multistart(shifted, STARTS)).splitlines()[0]
    assert "basin_hopping" not in str(jaxgd.multistart(shifted, np.full((8, 6), 1.1)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key": None}, "key must be"),
        ({"hops": -1}, "hops must be"),
        ({"step": -1.0}, "step must not be negative"),
        ({"temperature": -1}, "temperature must not be negative"),
        ({"target": [0.0, 1.0]}, "target must be one number"),
        ({"move": lambda key, x: x[1:]}, "must keep the shape"),
        ({"move": lambda key, x: x, "step": 1.0}, "Give one of them"),
        ({"move": lambda key, x: x + np.random.default_rng().normal()}, "with jax.random"),
        ({"history": True}, "best_by_hop"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        basin_hopping(shifted, STARTS, **{"key": KEY} | options)
