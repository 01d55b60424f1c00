"""A sweep in a process of its own, for the tests that kill one or join two."""

import os
import signal
import sys

import jax
import numpy as np

import jaxgd


def himmelblau(z):
    return (z[0] ** 2 + z[1] - 11) ** 2 + (z[0] + z[1] ** 2 - 7) ** 2


def die_while_writing(file, **arrays):
    file.write(b"PK\x03\x04")
    file.flush()
    os.kill(os.getpid(), signal.SIGKILL)


def main(mode, output, folder, port=None, process=None):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell ignores it
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_platforms", "cpu")
    starts = np.random.default_rng(0).uniform(-5, 5, (1001, 2))
    if mode == "distributed":
        address = f"127.0.0.1:{port}"
        jax.distributed.initialize(
            address,
            2,
            int(process),
            coordinator_bind_address=address,
            cluster_detection_method="deactivate",
        )
        options = {"devices": jax.devices()}
    else:
        starts = np.random.default_rng(0).uniform(-5, 5, (200_000, 2))
        options = {"method": jaxgd.GradientDescent(1e-4), "stop": jaxgd.Stop(max_steps=3000)}
    if mode == "die while writing":
        np.savez = die_while_writing
    np.save(output, jaxgd.multistart(himmelblau, starts, checkpoint=folder, **options).x)


if __name__ == "__main__":
    main(*sys.argv[1:])
