"""Pictures of runs. They need matplotlib, which the extra `plot` installs.

Wherever `results` is taken, it may be one `Result`, a `Runs`, a list, or a dict that labels them.
"""

from jaxgd.plot.landscape import paths, race, surface
from jaxgd.plot.summaries import basins, convergence, hops, learning_rates, waterfall

__all__ = [
    "basins",
    "convergence",
    "hops",
    "learning_rates",
    "paths",
    "race",
    "surface",
    "waterfall",
]
