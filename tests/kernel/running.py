"""The kernel with the interface of `jax.vmap`, for comparing the two."""

import jax
import numpy as np
import one_lane

from jaxgd.kernel import Cpu, Kernel, Threads, Work

HOST, THREADS = Cpu.host(), "threads"


def through_kernel(function, shared, rows, cpu=HOST):
    """`jax.vmap(function, (None, 0))(shared, rows)`."""
    if cpu == THREADS:
        return through_threads(function, shared, rows)
    tables = jax.tree.leaves(rows)
    kernel = Kernel(
        Work(lambda shared, row, _: function(shared, row)),
        shared,
        jax.tree.map(lambda table: table[0], rows),
        jax.dtypes.canonicalize_dtype(float),
        cpu=cpu,
    )
    count = len(tables[0])
    outputs = jax.tree.map(lambda row: np.zeros((count, *row.shape), row.dtype), kernel.outputs)
    inputs = [(table, None) for table in tables]
    kernel.run(jax.tree.leaves(shared), inputs, jax.tree.leaves(outputs), np.arange(count))
    return outputs


def through_threads(function, shared, rows):
    """On the GPU, or if there is none, as one thread on the CPU."""
    threads = Threads(function, shared, jax.tree.map(lambda table: table[0], rows))
    one_lane.load(threads) if jax.default_backend() == "cpu" else threads.load()
    count = len(jax.tree.leaves(rows)[0])

    def run(shared, tables):
        return threads(shared, [(table, np.arange(count)) for table in tables], count, count)

    return jax.device_get(jax.jit(run)(jax.tree.leaves(shared), jax.tree.leaves(rows)))


def through_vmap(function, shared, rows):
    """The reference, without XLA's rewrites, some of which change a NaN or an overflow."""
    batched = jax.jit(jax.vmap(function, (None, 0))).lower(shared, rows)
    options = {"xla_disable_hlo_passes": "algsimp"}
    return batched.compile(options)


def _features(*names):
    return ",".join(f"+{name}" for name in names)


def _runs_here(*names):
    return HOST.is_x86 and set(_features(*names).split(",")) <= set(HOST.features.split(","))


CPUS = {"host": HOST}
if _runs_here("avx2", "fma"):
    CPUS["AVX2"] = Cpu(HOST.triple, "haswell", _features("avx", "avx2", "fma"))
if _runs_here("sse2"):
    CPUS["SSE2"] = Cpu(HOST.triple, "x86-64", _features("sse2"))
TARGETS = CPUS | {THREADS: THREADS}
