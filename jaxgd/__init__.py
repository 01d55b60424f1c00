"""Multi-start gradient descent and Newton on JAX, with verdicts that can be trusted."""

import importlib
from typing import Any

from jaxgd.fitting.uncertainty import covariance, standard_errors
from jaxgd.methods.bfgs import BFGS
from jaxgd.methods.gradient_descent import GradientDescent
from jaxgd.methods.lbfgs import LBFGS
from jaxgd.methods.levenberg_marquardt import LevenbergMarquardt
from jaxgd.methods.newton import Newton
from jaxgd.methods.newton_cg import NewtonCG
from jaxgd.methods.optax import Optax
from jaxgd.methods.protocol import Method, Outcome, Point, Proposal
from jaxgd.problem.batches import Batches
from jaxgd.problem.each import Each
from jaxgd.problem.objective import SumOfSquares
from jaxgd.problem.problem import Problem
from jaxgd.result import History, Result, Runs
from jaxgd.search.basins import basin_hopping
from jaxgd.search.find import find_minima
from jaxgd.search.minima import Minima
from jaxgd.search.sample import sample
from jaxgd.solve import maximize, minimize, multistart
from jaxgd.status import Status
from jaxgd.steps import gd_step, newton_step
from jaxgd.stop import Stop

__all__ = [
    "BFGS",
    "LBFGS",
    "Batches",
    "Each",
    "GradientDescent",
    "History",
    "LevenbergMarquardt",
    "Method",
    "Minima",
    "Newton",
    "NewtonCG",
    "Optax",
    "Outcome",
    "Point",
    "Problem",
    "Proposal",
    "Result",
    "Runs",
    "Status",
    "Stop",
    "SumOfSquares",
    "basin_hopping",
    "covariance",
    "find_minima",
    "gd_step",
    "maximize",
    "minimize",
    "multistart",
    "newton_step",
    "sample",
    "standard_errors",
]


def __getattr__(name: str) -> Any:
    """`jaxgd.plot` is imported on first use, since matplotlib is optional."""
    if name == "plot":
        return importlib.import_module("jaxgd.plot")
    raise AttributeError(f"module 'jaxgd' has no attribute {name!r}")
