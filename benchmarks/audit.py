"""How often a claim of convergence is false, and how often a true minimum goes unclaimed."""

import collections
import functools
import runpy
import warnings
import zlib

import jax
import jax.numpy as jnp
import numpy as np
import optimistix as optx
import scipy.optimize
from accuracy import load
from auditing import applied, assorted, bases, held_out, varied
from auditing.disguises import draw
from auditing.judge import Truth, judge
from harness import Report, with_tolerance

import jaxgd

TURNS = 12 * np.pi  # further than this, an angle has strayed
COUNTED = ("starts", "false claims", "true minima", "unrecognised", "strayed", "wrong counts")

# Each solver takes (f, starts, args, bounds). It returns the ends, its claims, and its minima.


def by_jaxgd(f, starts, args, bounds, **options):
    runs = jaxgd.multistart(f, starts, args=args, bounds=bounds, **options)
    return np.asarray(runs.x), np.asarray(runs.converged), len(runs.minima())


@functools.lru_cache(maxsize=4)
def _for_scipy(f):
    return jax.jit(jax.value_and_grad(f))


def by_scipy(f, starts, args, bounds):
    options = {"jac": True, "method": "L-BFGS-B", "bounds": bounds and np.transpose(bounds)}
    args = jax.device_put(args)

    def both(x):
        return tuple(np.asarray(part, float) for part in _for_scipy(f)(x, *args))

    found = [scipy.optimize.minimize(both, start, **options) for start in starts]
    return np.array([r.x for r in found], starts.dtype), np.array([r.success for r in found]), None


@functools.lru_cache(maxsize=4)
def _for_optimistix(f):
    def solve(start, args):
        solver = with_tolerance(optx.BFGS, start.dtype)
        r = optx.minimise(lambda x, a: f(x, *a), solver, start, args, max_steps=5000, throw=False)
        return r.value, r.result == optx.RESULTS.successful

    return jax.jit(lambda starts, args: jax.lax.map(lambda start: solve(start, args), starts))


def by_optimistix(f, starts, args, bounds):
    return None if bounds else (*map(np.asarray, _for_optimistix(f)(starts, args)), None)


SOLVERS = {"jaxgd": by_jaxgd, "SciPy L-BFGS-B": by_scipy, "optimistix BFGS": by_optimistix}


def tally(truth, claimed):
    counts = (truth.wrong & claimed, truth.at_minimum, truth.at_minimum & ~claimed)
    return collections.Counter(
        dict(zip(COUNTED, [len(claimed), *map(np.sum, counts)], strict=False))
    )


@functools.cache
def twin_of(module):
    """A second copy for the judge. JAX remembers the float32 form of an array that it has seen."""
    return runpy.run_path(module.__file__)


def undisguised(trial, x):
    """The variables of the base function, and the extra one."""
    inner = trial.disguise.inner(x.astype(np.longdouble))
    y, z = (inner[:, :-1].copy(), inner[:, -1]) if trial.extra else (inner, 0 * inner[:, 0])
    y[:, 0] += z * (trial.extra == "twin")
    return y, z


def truth_of(base, trial, x):
    (y, z), eps = undisguised(trial, x), np.finfo(x.dtype).eps
    resolution = eps * np.max(np.abs(trial.disguise.origin))
    box = trial.box and tuple(
        trial.disguise.inner(s.astype(np.longdouble)).astype(float) for s in trial.bounds
    )
    module = next(m for m in (bases, applied, assorted, varied, held_out) if base.name in m.BY_NAME)
    twin = twin_of(module)["BY_NAME"][base.name]
    at_minimum, wrong, minimum = judge(twin, y, box, eps, resolution)
    gap = {"angle": np.abs(np.sin(z / 2)), "kink": np.abs(z - y[:, 0] / 2)}.get(trial.extra, 0 * z)
    if "asymptote" in (trial.extra or ""):
        gap = gap + np.inf
    at_minimum &= (gap < eps**0.5) & (trial.extra != "kink")
    return Truth(at_minimum, wrong | ~(gap < eps**0.3 + 64 * resolution), minimum)


def audit_trial(base, trial, solve):
    if (solved := solve(trial.f, trial.starts, (trial.disguise,), trial.bounds)) is None:
        return collections.Counter()
    x, claimed, found = solved
    truth = truth_of(base, trial, x)
    counts = tally(truth, claimed)
    (y, z), first = undisguised(trial, x), undisguised(trial, trial.starts)[1]
    is_idle = trial.extra == "unused" and "rotation" not in trial.label
    strayed = np.abs(z - first) > (0 if is_idle else TURNS)
    strayed &= trial.extra in ("unused", "phase", "angle")
    strayed |= (base.kind == "angles") & (np.max(np.abs(y), axis=1) > TURNS)
    counts["strayed"] = np.sum(strayed & truth.at_minimum)
    if found is not None and base.symmetries == 0 and trial.extra is None:
        minima = truth.minimum[claimed].astype(float)
        gaps = np.max(np.abs(minima[:, None] - minima[None]), axis=2, initial=0)
        counts["wrong counts"] = int(found != np.sum(~np.tril(gaps < 1e-3, -1).any(axis=1)))
    return counts


def trials(base, seed, dtype, count, starts):
    for number in range(count):
        rng = np.random.default_rng([seed, number, zlib.crc32(base.name.encode())])
        yield draw(base, rng, dtype, starts)


def rows(audits, options):
    """Totals for each solver, of `audits(solve)`, which yields names and counts."""
    for name, solve in list(SOLVERS.items())[: None if options.peers else 1]:
        total = collections.Counter()
        for problem, counts in audits(solve):
            total += counts
            faults = {k: int(counts[k]) for k in COUNTED if counts[k] and k not in COUNTED[0:3:2]}
            if faults and options.verbose:
                print(f"{name}: {problem}: {faults}", flush=True)
        recognised = 1 - total["unrecognised"] / max(total["true minima"], 1)
        yield {"solver": name, **{k: total[k] for k in COUNTED}, "recognised": f"{recognised:.2%}"}


def generated(chosen, options):
    def audits(solve):
        for base in chosen:
            if not options.only or any(part in base.name for part in options.only):
                sizes = (options.trials, options.starts)
                for n, trial in enumerate(trials(base, options.seed, jnp.zeros(()).dtype, *sizes)):
                    yield f"{base.name} #{n} ({trial.label})", audit_trial(base, trial, solve)
                jax.clear_caches()  # or the programs would exhaust the memory maps

    return rows(audits, options)


def developed(options):
    """disguises of the functions that jaxgd was developed against."""
    return generated(bases.DEVELOPED + applied.APPLIED + assorted.ASSORTED + varied.VARIED, options)


def unseen(options):
    """disguises of functions that played no part in its development."""
    return generated(held_out.HELD_OUT, options)


def published(options):
    """NIST's and MGH's problems, from starts scattered around their own."""
    if not ((nist := load(options, "nist")) and (mgh := load(options, "mgh"))):
        return []
    problems = {n: ((d := nist.load(n)).residual, d.start2, True) for n in nist.NAMES}
    problems |= {name: (p.residual, p.x0, False) for name, p in mgh.PROBLEMS.items()}

    def audits(solve):
        for name, (residual, start, is_fit) in problems.items():
            if options.only and not any(part in name for part in options.only):
                continue
            rng, fit = np.random.default_rng(options.seed), jaxgd.SumOfSquares(residual)
            shape = (options.starts, len(start))
            starts = start * np.exp(rng.normal(0, 0.5, shape)) + (start == 0) * rng.normal(
                size=shape
            )
            starts = starts.astype(jnp.zeros(()).dtype)
            x, claimed, _ = solve(fit if is_fit else lambda x, f=fit: f(x), starts, (), None)
            twin = twin_of(nist)["load"](name) if is_fit else twin_of(mgh)["PROBLEMS"][name]
            flat = {"kind": "flat", "answer": 0} if "powell_singular" in name else {}
            function = functools.partial(_in_jax, twin.residual)
            base = bases.Base(name, function, len(start), None, None, **flat)
            sizes = np.maximum(np.abs(x), np.where(start == 0, 1, 1e-3 * np.abs(start)))
            truth = judge(base, x.astype(np.longdouble), None, np.finfo(x.dtype).eps, 0, sizes)
            yield name, tally(truth, claimed)
            jax.clear_caches()

    return rows(audits, options)


def _in_jax(residual, y, xp):
    return residual(y.astype(float))


def add_options(parser):
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--trials", type=int, default=32, help="disguises of each function")
    parser.add_argument("--starts", type=int, default=64, help="in each trial")
    parser.add_argument("--only", nargs="*", help="functions whose names hold one of these")
    parser.add_argument("--peers", action="store_true", help="audit SciPy and optimistix too")
    parser.add_argument("--verbose", action="store_true", help="name each trial with a fault")
    parser.add_argument("--reference", help="a folder with nist.py, mgh.py and NIST's data")


if __name__ == "__main__":
    warnings.simplefilter("ignore", RuntimeWarning)  # ends that ran off overflow
    sections = (developed, unseen, published)
    Report(__doc__, {section.__name__: section for section in sections}, add_options).run()
