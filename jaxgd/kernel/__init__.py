"""A compiler from JAX code for one row to machine code that has a row in each SIMD lane.

It knows nothing of optimisation, and imports nothing else of jaxgd.
"""

from jaxgd.kernel.graph import Unsupported
from jaxgd.kernel.host import Host, ask_host
from jaxgd.kernel.launch import Cancellation, Kernel
from jaxgd.kernel.pool import Work
from jaxgd.kernel.target.machine import Cpu
from jaxgd.kernel.threads import Threads

__all__ = ["Cancellation", "Cpu", "Host", "Kernel", "Threads", "Unsupported", "Work", "ask_host"]
