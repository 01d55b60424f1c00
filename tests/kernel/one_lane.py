"""A stand-in for a GPU that runs the threads' code on this CPU, as one thread."""

import ctypes

import llvmlite.binding as llvm
import numpy as np

from jaxgd.kernel import Cpu, Threads
from jaxgd.kernel.target.ptx import optimised
from jaxgd.kernel.target.thread import ENTRY


class OneLane:
    def __init__(self, texts):
        machine = Cpu.host().machine()
        with llvm.create_context() as context, optimised(texts, machine, context, []) as module:
            code = machine.emit_object(module)
        builder = llvm.JITLibraryBuilder().add_current_process().export_symbol(ENTRY)
        self.library = builder.add_object_img(code).link(LINKER, f"threads {id(self)} {len(KEPT)}")
        KEPT.append(self)

    def launch(self, _, buffers, rows):
        pointers = [ctypes.c_void_p(np.asarray(buffer).ctypes.data) for buffer in buffers]
        ctypes.CFUNCTYPE(None, *map(type, pointers))(self.library[ENTRY])(*pointers)


def load(threads: Threads):
    """In place of `Threads.load`."""
    threads.card = OneLane(threads.texts(""))


Cpu.host().machine()
LINKER, KEPT = llvm.create_lljit_compiler(use_jit_link=True), []
