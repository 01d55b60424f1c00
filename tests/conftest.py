import contextlib
import importlib
import os
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

REFERENCE = Path(__file__).parents[2] / "shared" / "reference"
# Each spends many seconds in XLA's compiler, on ground that a quicker test also covers.
SLOW = {
    "test_a_low_rank_fit_finds_the_truncated_svd",
    "test_a_second_process_compiles_nothing_with_the_persistent_cache",
    "test_an_objective_with_a_vectorised_loop[xla]",
    "test_an_endless_run_can_be_interrupted[xla]",
    "test_conformance[NewtonCG]",
    "test_conformance[optax.lbfgs]",
    "test_equinox_models_with_other_leaves",
    "test_examples[11_basin_hopping]",
    "test_examples[2_linear_regression]",
    "test_examples[3_logistic_regression]",
    "test_examples[4_local_and_global]",
    "test_examples[7_ode_parameters]",
    "test_examples[8_hyperparameter]",
    "test_four_devices_agree_with_one",
    "test_large_derivatives_against_finite_differences",
    "test_lbfgs_takes_the_step_of_the_dense_updates[indexed ring]",
    "test_many_objectives_do_not_exhaust_the_memory_maps[xla-8-200]",
    "test_ridge_regression_from_many_starts[float32-200-100-6]",
    "test_ridge_regression_from_many_starts[float64-200-100-6]",
    "test_the_kernel_agrees_with_xla[BFGS, history]",
    "test_the_kernel_agrees_with_xla[LBFGS]",
    "test_the_kernel_agrees_with_xla[NewtonCG]",
    "test_the_kernel_agrees_with_xla[adam]",
    "test_the_kernel_agrees_with_xla[momentum]",
    "test_the_pool_stays_within_its_memory[with_a_scan]",
    "test_the_verdict_at_100_000_variables",
    "test_xla_shares_the_runs_among_the_devices_of_a_mesh[Auto]",
    "test_100_000_variables_in_linear_memory[method1]",
}

jax.config.update("jax_num_cpu_devices", 4)
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # several workers may share a GPU


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.name in SLOW:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def float64():
    """Tests run in float64 unless they ask for `dtype`."""
    with jax.enable_x64(True):
        yield
    jax.clear_caches()  # thousands of compiled programs would exhaust the process's memory maps


@pytest.fixture(params=[np.float32, np.float64], ids=["float32", "float64"])
def dtype(request, float64):
    with jax.enable_x64(request.param == np.float64):
        yield request.param


@pytest.fixture
def on_cpu(monkeypatch):
    """For a test of what only a CPU does, on a machine that has a GPU. Subprocesses follow."""
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    with jax.default_device(jax.devices("cpu")[0]):
        yield


@pytest.fixture
def reference(monkeypatch):
    """Imports a module from the folder of reference problems."""
    if not REFERENCE.is_dir():
        pytest.skip("the folder of reference problems is not beside the checkout")
    monkeypatch.syspath_prepend(REFERENCE)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    return importlib.import_module


@pytest.fixture
def no_compilation():
    @contextlib.contextmanager
    def check():
        compiled = []

        def listen(event, _, **details):
            if event.endswith("backend_compile_duration"):
                compiled.append(details)

        jax.monitoring.register_event_duration_secs_listener(listen)
        try:
            yield
            found = list(compiled)
            jax.jit(lambda: 0)()
            assert len(compiled) > len(found), "the listener no longer hears compilations"
        finally:
            jax.monitoring.unregister_event_duration_listener(listen)
        assert not found

    return check
