import contextlib
import importlib
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

REFERENCE = Path(__file__).parents[2] / "shared" / "reference"
EXAMPLES_LIKE_A_TEST = ("test_examples[3_logistic_regression]", "test_examples[7_ode_parameters]")

jax.config.update("jax_num_cpu_devices", 4)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.name in EXAMPLES_LIKE_A_TEST:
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
