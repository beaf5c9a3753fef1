"""Numba's compiler, without the work that it would repeat.

Numba optimises each function three times and makes machine code of it, and does all that again in
every caller. Here that happens once, for a kernel together with its subroutines.
"""

import gc
import logging
from functools import cache
from typing import Any

from llvmlite import binding
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class Pipeline(Compiler):
    """For kernels, and for subroutines, which Python cannot call."""

    def compile_extra(self, func: Any) -> Any:
        _announce()
        code = _SubroutineCode if self.state.flags.no_cpython_wrapper else _KernelCode
        self.state.library = code(self.state.targetctx.codegen(), func.__qualname__)
        self.state.library.enable_object_caching()
        collecting = gc.isenabled()
        gc.disable()  # It would search the compiler's many live objects again and again.
        try:
            return super().compile_extra(func)
        finally:
            if collecting:
                gc.enable()


class _KernelCode(JITCodeLibrary):
    def _optimize_functions(self, ll_module: binding.ModuleRef) -> None:
        ll_module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        tuning = binding.create_pipeline_tuning_options(speed_level=2)
        tuning.loop_vectorization = True
        tuning.loop_unrolling = tuning.loop_interleaving = False  # They triple the code.
        builder = binding.create_pass_builder(self._codegen._tm, tuning)
        builder.getModulePassManager().run(self._final_module, builder)


class _SubroutineCode(_KernelCode):
    def _optimize_final_module(self) -> None:
        """Callers link to a copy. LLVM makes no code of what is available elsewhere."""
        self._shared_module = self._final_module.clone()
        linkages = {"linkonce_odr": self._shared_module, "available_externally": self._final_module}
        for linkage, module in linkages.items():
            for function in module.functions:
                if not function.is_declaration:
                    function.linkage = linkage


@cache
def _announce() -> None:
    logging.getLogger("evoens").warning(
        "evoens is compiling its kernels, which takes some seconds. They are kept for next time."
    )
