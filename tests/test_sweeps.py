"""Checkpoints, progress, interruption and devices."""

import errno
import gc
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from objectives import himmelblau

import jaxgd
from jaxgd import Each, GradientDescent, Stop
from jaxgd.sweeps import blocks as sweep
from jaxgd.sweeps import checkpoint

STARTS = np.random.default_rng(0).uniform(-5, 5, (1001, 2))
ENDLESS = Path(__file__).parents[1] / "benchmarks" / "endless.py"
SCRIPT = Path(__file__).with_name("sweep_script.py")


def shifted(x, shift):
    return himmelblau(x - shift)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def computed(monkeypatch):
    """The sizes of the blocks that are really worked on."""
    counts, work = [], sweep._Blocks.work

    def counting(blocks, worker, rows):
        counts.append(len(rows))
        return work(blocks, worker, rows)

    monkeypatch.setattr(sweep._Blocks, "work", counting)
    return counts


def test_appended_starts_reuse_what_is_done(tmp_path, computed):
    options = {"args": (Each([0.0, 1.0]),), "history": True, "stop": Stop(max_steps=20)}
    jaxgd.multistart(shifted, STARTS[:700], checkpoint=tmp_path, **options)
    computed.clear()
    resumed = jaxgd.multistart(shifted, STARTS, checkpoint=tmp_path, **options)
    assert sum(computed) == 2 * 301
    jax.tree.map(assert_array_equal, resumed, jaxgd.multistart(shifted, STARTS, **options))


def test_another_sweep_is_refused_and_a_rewritten_objective_is_not(tmp_path, computed):
    def sweep(f=shifted, starts=STARTS, shift=0.0, decay=100, **options):
        method = GradientDescent(optax.piecewise_constant_schedule(0.005, {decay: 0.5}))
        return jaxgd.multistart(
            f, starts, args=(shift,), method=method, checkpoint=tmp_path, **options
        )

    sweep()
    before = contents(tmp_path)
    for change, reason in [
        ({"f": lambda x, shift: shifted(x, shift) + 1e-6}, "another objective"),
        ({"shift": 1e-9}, "other data"),
        ({"starts": STARTS[::-1]}, "other starts"),
        ({"starts": STARTS[:9]}, "more starts"),
        ({"stop": Stop(max_steps=7)}, "other options .stop"),
        ({"bounds": (-9, 9)}, "other options .bounds"),
        ({"decay": 300}, "other options .method"),
    ]:
        with pytest.raises(ValueError, match=reason):
            sweep(**change)
    computed.clear()
    sweep(f=lambda x, shift: shifted(x, shift) / 3 * 3)
    assert contents(tmp_path) == before and not computed


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["plain", "jitted"])
def test_other_closed_over_data_is_refused(tmp_path, wrap):
    t, starts = np.linspace(0, 10, 50), abs(STARTS[:64])

    def fit(y):
        residual = wrap(lambda p: p[0] * jnp.exp(p[1] * t) - y)
        return jaxgd.multistart(jaxgd.SumOfSquares(residual), starts, checkpoint=tmp_path)

    y = 2 * np.exp(0.3 * t)
    first, before = fit(y), contents(tmp_path)
    with pytest.raises(ValueError, match="closes over"):
        fit(y * (1 + 1e-15))
    assert_array_equal(fit(y.copy()).x, first.x)
    assert contents(tmp_path) == before


def test_a_change_that_shows_at_one_end_alone_is_refused(tmp_path, dtype):
    """Here no array is hashed, as in a folder from 0.2.0."""

    def sweep(depth):
        def f(x):
            return (
                himmelblau(x)
                - depth * jax.nn.relu(1e-2 - jnp.sum((x - jnp.array(3.0) + np.arange(2)) ** 2)) ** 3
            )

        return jaxgd.multistart(f, STARTS, checkpoint=tmp_path)

    sweep(1e4), sweep(1e4)
    before = contents(tmp_path)
    with pytest.raises(ValueError, match="another objective, or other data"):
        sweep(2e4)
    assert contents(tmp_path) == before


def test_a_sweep_resumes_on_the_other_back_end(tmp_path, dtype, computed):
    def f(x):
        return (himmelblau(x) + 1e4) - 1e4 + 0.1 * jnp.sin(x[0])

    jaxgd.multistart(f, STARTS, checkpoint=tmp_path, backend="kernel")
    computed.clear()
    jaxgd.multistart(f, STARTS, checkpoint=tmp_path, backend="xla")
    assert not computed


def test_damage_is_recomputed_or_named(tmp_path):
    first = jaxgd.multistart(himmelblau, STARTS, checkpoint=tmp_path)
    for damage in (lambda data: data[:-99], lambda data: data[:999] + b"damaged!" + data[1007:]):
        for part in tmp_path.glob("part-*.npz"):
            part.write_bytes(damage(part.read_bytes()))
        again = jaxgd.multistart(himmelblau, STARTS, checkpoint=tmp_path)
        jax.tree.map(assert_array_equal, again, first)
    manifest = tmp_path / "sweep.json"
    manifest.write_text(manifest.read_text().replace("1001", "1000"))
    with pytest.raises(ValueError, match="damaged"):
        jaxgd.multistart(himmelblau, STARTS, checkpoint=tmp_path)


def test_a_full_disk_is_named(tmp_path, monkeypatch):
    def fail(file, **arrays):
        file.write(b"PK")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(checkpoint.np, "savez", fail)
    with pytest.raises(OSError, match="repeat the call"):
        jaxgd.multistart(himmelblau, STARTS, checkpoint=tmp_path)
    assert list(contents(tmp_path)) == ["sweep.json"]


def test_format_1_still_opens(tmp_path, computed):
    for name, data in contents(Path(__file__).with_name("checkpoint_format_1")).items():
        (tmp_path / name).write_bytes(data)
    starts, method = np.array([[2.0, 2.0], [-3.0, 3.0]]), GradientDescent(0.01)
    options = {"args": (0.0,), "method": method, "bounds": (-5, 5), "checkpoint": tmp_path}
    runs = jaxgd.multistart(shifted, starts, **options)
    assert not computed and runs.converged.all()
    assert_allclose(runs.x, [[3, 2], [-2.805118, 3.131313]], atol=1e-6)


def launch(*arguments):
    command = [sys.executable, SCRIPT, *map(str, arguments)]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)


def wait_for_a_new_part(folder, process):
    known = set(folder.glob("part-*"))
    while set(folder.glob("part-*")) == known:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)


@pytest.mark.usefixtures("on_cpu")
def test_a_killed_sweep_resumes_to_the_same_results(tmp_path):
    folder, rng = tmp_path / "sweep", np.random.default_rng(0)
    for stop in (signal.SIGKILL, signal.SIGINT):
        process = launch("long", tmp_path / "resumed.npy", folder)
        wait_for_a_new_part(folder, process)
        time.sleep(rng.uniform(0, 0.3))
        process.send_signal(stop)
        assert process.wait(60) != 0
        assert stop == signal.SIGKILL or "KeyboardInterrupt" in process.stderr.read()
    assert (
        launch("die while writing", tmp_path / "resumed.npy", folder).wait(120) == -signal.SIGKILL
    )
    resumed, unbroken = (
        launch("long", tmp_path / f"{name}.npy", where)
        for name, where in [("resumed", folder), ("unbroken", tmp_path / "new")]
    )
    assert resumed.wait(200) == unbroken.wait(200) == 0
    assert "starts" not in unbroken.stderr.read()  # no progress bar in a log
    assert_array_equal(np.load(tmp_path / "resumed.npy"), np.load(tmp_path / "unbroken.npy"))


@pytest.mark.parametrize("mode", ["kernel", "xla", "lone", "looping"])
@pytest.mark.usefixtures("on_cpu")
def test_an_endless_run_can_be_interrupted(mode):
    process = subprocess.Popen([sys.executable, ENDLESS, mode], stdout=-1, stderr=-1, text=True)
    try:
        assert process.stdout.readline() == "running\n", process.stderr.read()
        time.sleep(0.5)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) != 0 and "KeyboardInterrupt" in process.stderr.read()
    finally:
        process.kill()


def test_progress_shows_starts_and_the_best_value(capsys):
    jaxgd.multistart(lambda x: himmelblau(x) + 7, STARTS, progress=True)
    shown = capsys.readouterr().err
    assert "100%" in shown and "starts/s" in shown and "best 7" in shown
    assert shown.startswith("\rcompiling") and "compiling" not in shown.split("\r")[-1]


def test_starts_from_a_memory_map(tmp_path):
    np.save(tmp_path / "starts.npy", STARTS)
    runs = jaxgd.multistart(himmelblau, np.load(tmp_path / "starts.npy", mmap_mode="r"))
    assert_array_equal(runs.x, jaxgd.multistart(himmelblau, STARTS.tolist()).x)


@pytest.mark.usefixtures("on_cpu")
def test_four_devices_agree_with_one():
    def solve(shift, devices):
        return jaxgd.multistart(shifted, STARTS, args=(shift,), devices=devices).x

    devices, expected = jax.devices("cpu"), solve(0.5, None)
    assert len(devices) == 4
    assert_allclose(solve(0.5, devices), expected)
    x, dx = jax.jit(lambda shift: jax.jvp(lambda s: solve(s, devices), (shift,), (1.0,)))(0.5)
    assert_allclose(x, expected)
    assert_allclose(dx, jnp.ones_like(x))


@pytest.mark.usefixtures("on_cpu")
def test_two_processes_agree_with_one(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    processes = [
        launch("distributed", tmp_path / f"{n}.npy", tmp_path / "sweep", port, n) for n in (0, 1)
    ]
    expected = jaxgd.multistart(himmelblau, STARTS).x
    for n, process in enumerate(processes):
        assert process.wait(200) == 0, process.stderr.read()
        assert_allclose(np.load(tmp_path / f"{n}.npy"), expected)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("backend", "kept", "slack"),
    [("xla", 8, 200), ("kernel", 16, 20)],
)
@pytest.mark.usefixtures("on_cpu")
def test_many_objectives_do_not_exhaust_the_memory_maps(backend, kept, slack):
    def maps_after(shifts):
        for shift in shifts:
            method, stop = GradientDescent(0.5), Stop(grad=0.0, max_steps=1)
            options = {"method": method, "stop": stop, "backend": backend}
            jaxgd.minimize(lambda x, shift=shift: (x - shift) ** 2, 0.0, **options)
        gc.collect()
        return len(Path("/proc/self/maps").read_text().splitlines())

    full = maps_after(range(1, kept + 2))
    assert maps_after(range(100, 100 + kept // 2)) < full + slack
