"""The threads' code as PTX, which NVIDIA's driver compiles for its card."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
from cuda.pathfinder import BitcodeLibNotFoundError, find_bitcode_lib

from jaxgd.kernel.graph import Unsupported
from jaxgd.kernel.target.thread import ENTRY

LIBRARY = "__nv_"
_NEWEST = 90  # the driver translates its PTX for every later card


def ptx_of(texts: Sequence[str], capability: int) -> str:
    """`capability` is 80 for sm_80."""
    machine = _machine(min(capability, _NEWEST))
    with llvm.create_context() as context:
        entry = texts[0].replace("define void", "define ptx_kernel void")
        with optimised([entry, *texts[1:]], machine, context, _libdevice(texts)) as module:
            return machine.emit_assembly(module)


def optimised(texts: Sequence[str], machine: Any, context: Any, libraries: Sequence[bytes]) -> Any:
    """One module, with the entry alone in sight."""
    module, *others = parts = [llvm.parse_assembly(text, context) for text in texts]
    others += [llvm.parse_bitcode(library, context) for library in libraries]
    for part in (*parts, *others):
        part.triple, part.data_layout = machine.triple, str(machine.target_data)
    for other in others:
        module.link_in(other)
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != ENTRY and not value.name.startswith("llvm."):
            value.linkage = "internal"
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = False
    builder = llvm.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)
    return module


@functools.cache
def _machine(capability: int) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple("nvptx64-nvidia-cuda")
    return target.create_target_machine(f"sm_{capability}", opt=2)


def _libdevice(texts: Sequence[str]) -> list[bytes]:
    """NVIDIA's own functions, if any is called."""
    if not any(f"@{LIBRARY}" in text for text in texts):
        return []
    try:
        return [Path(find_bitcode_lib("device")).read_bytes()]
    except BitcodeLibNotFoundError as error:
        raise Unsupported(
            "the lack of NVIDIA's libdevice, which the extra `cuda` brings"
        ) from error
