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
from jaxgd.kernel.target.rows import Entry, Exchange, Trail
from jaxgd.kernel.target.schedule import schedule
from jaxgd.kernel.target.source import Source
from jaxgd.kernel.target.steps import Plan
from jaxgd.kernel.target.storage import Storage

import os

_OPT = int(os.environ.get("KOPT", 1))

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
        options = {"opt": _OPT, "reloc": "pic", "codemodel": "small"}
        target = llvm.Target.from_triple(self.triple)
        return target.create_target_machine(self.name, self.features, **options)


class Unit:
    """One function for one set of lanes, with those that it calls."""

    def __init__(self, function: Function, lanes: Lanes) -> None:
        self.name = f"{function.name}.{next(_numbers)}"
        self.called: dict[Unit, None] = {}
        self.objects: dict[Cpu, bytes] = {}

        def name_of(called: Function) -> str:
            self.called[unit := unit_of(called, lanes)] = None
            return unit.name

        code = Source(lanes, name_of)
        if isinstance(function, Entry | Exchange | Trail):
            self.text = function.source(code, self.name)
        elif function.is_exact:
            self.text = code.of_scalars(self.name, plan_of(function))
        else:
            self.text = code.of_buffers(self.name, plan_of(function), Storage(plan_of(function)))
        self.scratch_bytes: int = code.scratch_bytes
        self.scratch_bytes += max((unit.scratch_bytes for unit in self.called), default=0)

    def with_called(self) -> list["Unit"]:
        return list(
            dict.fromkeys([*(u for called in self.called for u in called.with_called()), self])
        )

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


def plan_of(function: Function) -> Plan:
    with _planning:
        if "plan" not in function.forms:
            function.forms["plan"] = schedule(function)
        return function.forms["plan"]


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
