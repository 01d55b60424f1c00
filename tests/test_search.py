import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from objectives import rastrigin

import jaxgd
from jaxgd.search.cluster import cluster

KEY = jax.random.key(0)


@pytest.mark.parametrize("kind", ["sobol", "lhs"])
def test_stratified_samples_fill_every_slot(kind):
    starts = jaxgd.sample(KEY, 64, bounds=([0, 64], [64, 128]), kind=kind)
    assert_array_equal(np.sort(np.floor(starts), axis=0), np.arange(64)[:, None] + [0, 64])


def test_samples_follow_like_log_and_scale():
    like = {"rate": np.float32(1), "w": np.zeros(3), "act": jnp.tanh}
    starts = jaxgd.sample(KEY, 4000, bounds=(1e-4, 1), like=like, kind="uniform", log=True)
    assert starts["rate"].dtype == np.float32 and starts["act"] is jnp.tanh
    assert_allclose(np.mean(np.log10(starts["w"]), axis=0), -2, atol=0.1)
    normal = jaxgd.sample(KEY, 4000, like=[5, 7], kind="normal", scale=[1, 0.1])
    assert_allclose([normal.mean(0), normal.std(0)], [[5, 7], [1, 0.1]], rtol=0.05)


def test_samples_depend_on_the_key_alone():
    def draw(key):
        return jaxgd.sample(key, 5, bounds=(0, 1), like=jnp.zeros(2))

    assert_allclose(jax.jit(draw)(KEY), draw(KEY))
    assert not np.allclose(draw(jax.random.key(1)), draw(KEY))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": (0, np.inf)}, "finite"),
        ({"bounds": (0, 1), "log": True}, "positive"),
        ({"bounds": (0, 1), "kind": "grid"}, "kind"),
        ({"kind": "normal"}, "like"),
    ],
)
def test_bad_samples(options, message):
    with pytest.raises(ValueError, match=message):
        jaxgd.sample(KEY, 4, **options)


def test_sharp_minima_stay_apart_and_a_flat_one_stays_whole(dtype):
    starts = np.linspace(0.5, 1.5, 200, dtype=dtype)
    twins = jaxgd.multistart(lambda x: ((x - 1) * (x - 1.0001)) ** 2, starts).minima()
    assert_allclose(np.sort(twins.x), [1, 1.0001], rtol=1e-6)
    flat = jaxgd.multistart(lambda x: (x - 1.1) ** 4 + 3, starts).minima()
    assert flat.count.tolist() == [200] and not flat.degenerate.any()


def test_by_merges_a_continuum(dtype):
    starts = jaxgd.sample(KEY, 100, bounds=(-3, 3), like=jnp.zeros(2))
    runs = jaxgd.multistart(lambda x: ((x @ x - 1) * (x @ x - 4)) ** 2, starts)
    assert len(runs.minima()) > 95 and runs.minima().degenerate.all()
    assert_allclose(
        np.sort(np.linalg.norm(runs.minima(by=jnp.linalg.norm).x, axis=1)), [1, 2], 1e-5
    )
    assert len(runs.minima(by="value")) == 1


@pytest.mark.parametrize("groups", [4, 100_000])
def test_clustering_finds_the_planted_groups(groups):
    rng = np.random.default_rng(0)
    truth = rng.integers(groups, size=300_000)
    points = np.stack([truth % 317, truth // 317], axis=1) + rng.uniform(
        -1e-6, 1e-6, (len(truth), 2)
    )
    labels, count = cluster(points, np.full_like(points, 1e-6), truth != 0)
    assert (labels[truth == 0] == -1).all()
    assert (
        count
        == len(set(truth) - {0})
        == len(np.unique((labels.astype(int) * groups + truth)[truth != 0]))
    )


def test_find_minima_says_why_it_stopped():
    options = {"region": (-5, 5), "like": jnp.zeros(3), "key": KEY, "unseen": 0.02}
    few = jaxgd.find_minima(rastrigin, max_starts=128, **options)
    assert few.stopped_by == "max_starts" and len(few.labels) == 128 and "max_starts" in str(few)
    assert few.unseen == np.sum(few.count == 1) / 128 > 0.5
    many = jaxgd.find_minima(rastrigin, **options)
    assert many.stopped_by == "unseen" and many.unseen < 0.02 and many.value[0] == 0
    assert (np.diff(many.value) >= 0).all()
