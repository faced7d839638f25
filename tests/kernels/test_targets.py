"""The kernel tests again, in processes that compile for other registers or with bounds checks."""

import platform

import pytest
from numba.core.codegen import get_host_cpu_features

from tests.support import finish, run_python, start_python

PROGRAM = """
    import os, sys
    import pytest
    from fastem._kernels import target

    if "PRETEND_AVX512" in os.environ:  # LLVM splits vectors that are wider than the processor's
        target.REGISTER_BYTES, target.REGISTERS = 64, 32
    print("registers:", target.REGISTER_BYTES, target.REGISTERS)
    sys.exit(pytest.main(["-q", "-pno:cacheprovider", "tests/kernels", "-k", "every_target"]))
"""

X86 = platform.machine() in ("x86_64", "AMD64")
HOST = get_host_cpu_features()
TARGETS = {
    "64 32": {"PRETEND_AVX512": 1, "NUMBA_BOUNDSCHECK": 1},
    "32 16": {"NUMBA_CPU_FEATURES": HOST.replace("+avx512", "-avx512"), "NUMBA_BOUNDSCHECK": 1},
    "16 16": {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": "+sse,+sse2"},
}
AVAILABLE = {"64 32": True, "32 16": "+avx" in HOST.split(","), "16 16": X86}


@pytest.fixture(scope="module")
def processes():
    """All start at once, because their time goes in compiling, which takes one core."""
    started = {name: start_python(PROGRAM, **TARGETS[name]) for name in TARGETS if AVAILABLE[name]}
    yield started
    for process in started.values():
        process.kill()


@pytest.mark.parametrize("registers", TARGETS)
def test_kernels_equal_their_twins(processes, registers):
    if not AVAILABLE[registers]:
        pytest.skip("this processor cannot run that target")
    out, _ = finish(processes[registers])
    assert f"registers: {registers}" in out
    assert " passed" in out


def test_bounds_checks_see_vector_loads_and_stores():
    program = """
        import numpy as np, pytest
        from fastem._kernels.runtime.jit import _OPTIONS, njit
        from fastem._kernels.runtime.threads import Launch
        from fastem._kernels.simd import load, store
        from fastem._kernels.target import lanes_of

        @njit(**_OPTIONS)
        def copy(array, source, target, task, worker):
            store(array, target[0], target[1], load(array, source[0], source[1], 1, 1))

        # A window on a larger array, so that a missed check would harm nothing.
        array = np.zeros((4, 2 * lanes_of(float)))[1:3]
        last = lanes_of(float)
        for n_workers in (1, 2):
            Launch(copy, (array, (0, 0), (1, last)), 2, n_workers)()
            for outside in ((0, last + 1), (0, -1), (2, 0), (-1, 0)):
                for ends in ((outside, (0, 0)), ((0, 0), outside)):
                    with pytest.raises(IndexError, match="out of bounds"):
                        Launch(copy, (array, *ends), 2, n_workers)()
        print("caught")
    """
    assert "caught" in run_python(program, NUMBA_BOUNDSCHECK=1)[0]
