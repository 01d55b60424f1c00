"""Throughput against the number of starts, on whatever device JAX has, in both dtypes."""

import functools

import jax
import matplotlib.pyplot as plt
import numpy as np
from harness import Report, measure, share_solved, standard_peers
from objectives import CASES

import jaxgd


def add_options(parser):
    parser.add_argument(
        "--quick", action="store_true", help="two objectives and short runs, in under 5 minutes"
    )
    parser.add_argument("--picture", default="throughput.png", help="where to draw the curves")


def curve(solve, case, counts, dtype, most_seconds):
    """Solved starts per second at each count, until a call is too slow or the device too small."""
    rates = {}
    for count in counts:
        try:
            timing = measure(functools.partial(solve, case.starts(count, dtype=dtype)), 3)
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            break
        rates[count] = count * share_solved(case.f, timing.output) / timing.warm
        if timing.warm * counts[1] / counts[0] > most_seconds:
            break
    return rates


def curves_of(case, counts, dtype, most_seconds):
    def own(starts):
        return jaxgd.multistart(case.f, starts).x

    ways = ("vmap", "map") if jax.default_backend() == "cpu" else ("vmap",)
    runs = {"jaxgd": (own, counts), "jaxgd jit": (jax.jit(own), counts[:2])}  # saves the tracing
    runs |= {name: (peer, counts) for name, peer in standard_peers(case.f, ways).items()}
    return {name: curve(solve, case, at, dtype, most_seconds) for name, (solve, at) in runs.items()}


def throughput(options):
    """solved starts per second. Target on a GPU: 10 times at 100,000 starts, no slower at 1,000."""
    cases = [CASES[0], CASES[3]] if options.quick else CASES
    counts = [10**power for power in range(2, 7 if options.quick else 8)]
    figure, panels = plt.subplots(2, len(cases), figsize=(4 * len(cases), 7), layout="constrained")
    for dtype, row in zip((np.float32, np.float64), panels, strict=True):
        for case, ax in zip(cases, row, strict=True):
            with jax.enable_x64(dtype == np.float64):
                curves = curves_of(case, counts, dtype, 2 if options.quick else 30)
            for name, rates in curves.items():
                ax.loglog(
                    list(rates),
                    list(rates.values()),
                    "o-",
                    label=name,
                    linewidth=2.5 if "jaxgd" in name else 1,
                )
            ax.set(
                title=f"{case.name}, {dtype.__name__}", xlabel="starts", ylabel="solved per second"
            )
            eager, jitted = curves.pop("jaxgd"), curves.pop("jaxgd jit")
            for count, rate in eager.items():
                peer = max(rates.get(count, 0) for rates in curves.values())
                yield {
                    "objective": case.name,
                    "dtype": dtype.__name__,
                    "starts": count,
                    "jaxgd": rate,
                    "under jit": jitted.get(count, "not run"),
                    "best peer": peer or "not run",
                    "times": max(rate, jitted.get(count, 0)) / peer if peer else "",
                }
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.suptitle(jax.devices()[0].device_kind)
    figure.savefig(options.picture)


if __name__ == "__main__":
    Report(__doc__, {"throughput": throughput}, add_options).run()
