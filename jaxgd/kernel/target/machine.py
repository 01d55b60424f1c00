"""The CPU, and LLVM's compiler for it."""

import ctypes
import functools
import itertools
import platform
import sys
import threading
import weakref
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from jaxgd.kernel.flow import Function
from jaxgd.kernel.graph import Unsupported
from jaxgd.kernel.target.instructions import Lanes
from jaxgd.kernel.target.interleaving import InterleavingSource
from jaxgd.kernel.target.rows import Entry, Exchange, HostCall, Trail
from jaxgd.kernel.target.schedule import schedule
from jaxgd.kernel.target.steps import Plan, each_step
from jaxgd.kernel.target.storage import Storage

_SHORT_CODE, _LONG_CODE = 300, 4000  # steps
_CACHE_BYTES, _NEXT_CACHE_BYTES = 2**15, 2**19
_SPARE_STACK_BYTES = 2**16  # for the C library and signal handlers

_numbers = itertools.count()
_planning = threading.RLock()  # functions are shared among kernels, and so among threads


class Cpu(NamedTuple):
    triple: str
    name: str
    features: str

    @staticmethod
    @functools.cache
    def host() -> "Cpu":
        if sys.platform == "win32" or platform.machine() not in ("x86_64", "aarch64", "arm64"):
            raise Unsupported(f"this system, {sys.platform} on {platform.machine()}")
        features = llvm.get_host_cpu_features().flatten()
        return Cpu(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86")

    @property
    def vector_bits(self) -> int:
        features = self.features.split(",")
        return 512 if "+avx512f" in features else 256 if "+avx" in features else 128

    @functools.cache  # noqa: B019  (there are few CPUs)
    def machine(self) -> Any:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        options = {"opt": 1, "reloc": "pic", "codemodel": "small"}
        target = llvm.Target.from_triple(self.triple)
        return target.create_target_machine(self.name, self.features, **options)


def lanes_for(pool: Function, cpu: Cpu, bits: int, packet: int) -> Lanes:
    """Two registers of lanes hide much of the wait for each result, and four do in short code.

    One is better if the code is long, or if two would overflow a cache: the nearest with the state,
    or the next with what called functions save, which is read in order.
    """
    one, two, four = (Lanes(count * cpu.vector_bits // bits, bits) for count in (1, 2, 4))
    if packet > one.width and scratch_bytes(pool, Lanes(packet, bits)) <= _NEXT_CACHE_BYTES:
        return Lanes(packet, bits)
    length = sum(layout_of(function).length for function in _with_called(pool))
    state = layout_of(pool).storage.offsets(two.bytes_of)[1]
    if length > _LONG_CODE or state > _CACHE_BYTES or scratch_bytes(pool, two) > _NEXT_CACHE_BYTES:
        return one
    return four if length < _SHORT_CODE and scratch_bytes(pool, four) < _CACHE_BYTES else two


class Layout(NamedTuple):
    """What is settled about a function whatever the lanes are."""

    plan: Plan
    storage: Storage
    called: list[Function]  # those on buffers that have a layout too
    length: int  # in steps


def layout_of(function: Function) -> Layout:
    with _planning:
        if Layout not in function.forms:
            steps = list(each_step((plan := schedule(function)).body))
            called = (step.data for step in steps if step.op == "call" and step.data.name == "call")
            function.forms[Layout] = Layout(plan, Storage(plan), list(set(called)), len(steps))
        return function.forms[Layout]


def _with_called(function: Function) -> set[Function]:
    return {function}.union(*map(_with_called, layout_of(function).called))


def scratch_bytes(function: Function, lanes: Lanes) -> int:
    layout = layout_of(function)
    deeper = max((scratch_bytes(called, lanes) for called in layout.called), default=0)
    return layout.storage.offsets(lanes.bytes_of)[1] + deeper


class Unit:
    """One function for one set of lanes, with those that it calls."""

    def __init__(self, function: Function, lanes: Lanes) -> None:
        self.name = f"{function.name}.{next(_numbers)}"
        self.called: dict[Unit, None] = {}
        self.objects: dict[Cpu, bytes] = {}

        def name_of(called: Function, lanes: Lanes) -> str:
            self.called[unit := unit_of(called, lanes)] = None
            return unit.name

        code = InterleavingSource(lanes, name_of)
        if isinstance(function, Entry | Exchange | HostCall | Trail):
            self.text = function.source(code, self.name)
        elif function.is_exact:
            self.text = code.of_scalars(self.name, layout_of(function).plan)
        else:
            self.text = code.of_buffers(self.name, *layout_of(function)[:2])
        # At worst every value is spilled, twice over, with 8 bytes for each lane.
        below = max((unit.stack_bytes for unit in self.called), default=_SPARE_STACK_BYTES)
        self.stack_bytes: int = below + 16 * max(lanes.width, 4) * len(code.lines)

    def with_called(self) -> list["Unit"]:
        below = (unit for called in self.called for unit in called.with_called())
        return list(dict.fromkeys([*below, self]))

    def object_for(self, cpu: Cpu) -> bytes:
        if cpu not in self.objects:
            # LLVM's global context would keep every constant that it has ever seen.
            with (
                llvm.create_context() as context,
                llvm.parse_assembly(self.text, context) as module,
            ):
                module.triple = cpu.triple
                self.objects[cpu] = cpu.machine().emit_object(module)
        return self.objects[cpu]


def unit_of(function: Function, lanes: Lanes) -> Unit:
    with _planning:
        if lanes not in function.forms:
            function.forms[lanes] = Unit(function, lanes)
        return function.forms[lanes]


class Loaded:
    """Machine code in memory, which is freed with this object."""

    def __init__(self, entry: Unit, cpu: Cpu) -> None:
        builder = llvm.JITLibraryBuilder().add_current_process().export_symbol(entry.name)
        for unit in entry.with_called():
            builder.add_object_img(unit.object_for(cpu))
        linker = llvm.create_lljit_compiler(use_jit_link=True)
        library = builder.link(linker, "kernel")
        self.call = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(library[entry.name])
        # The library must go before its linker, and neither while a thread may still be in it.
        weakref.finalize(self, lambda: (library.close(), linker.close())).atexit = False
