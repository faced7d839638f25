"""A disk cache for compiled kernels that is safe to share, damage and leave read-only.

Numba's own cache watches only a function's own file, and its index can be garbled by processes
that compile at once. Here every entry is one checksummed file, named by all that shapes its code.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import caching, compiler, serialize
from numba.misc.appdirs import AppDirs

from fastem._kernels.target import REGISTER_BYTES, REGISTERS

_SOURCES = Path(__file__).parents[1]
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def _identity() -> str:
    """A digest of the kernels' sources, and of all else that changes the code made from them."""
    config, python = numba.config, (sys.implementation.cache_tag, EXTENSION_SUFFIXES)  # its ABI
    settings = config.BOUNDSCHECK, config.OPT, python, REGISTER_BYTES, REGISTERS
    digest = hashlib.sha256(repr((numba.__version__, llvmlite.__version__, settings)).encode())
    for path in sorted(_SOURCES.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


BUILD_IDENTITY = _identity()
"""Taken now, because the files may be upgraded before anything is compiled from what we import."""


def folders() -> list[Path]:
    """Where entries are looked for. They are written to the first that allows it."""
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, "fastem")]
    return [_SOURCES / "__pycache__", Path(AppDirs("fastem", appauthor=False).user_cache_dir)]


@functools.cache
def _announce() -> None:
    print("fastem: compiling kernels for this processor; later runs reuse them.", file=sys.stderr)


class KernelCache(caching.NullCache):
    def __init__(self, function: Any) -> None:
        self._name = f"{function.__module__}.{function.__qualname__}"

    def _file_name(self, signature: Any, codegen: Any) -> str:
        key = repr((BUILD_IDENTITY, self._name, str(signature), codegen.magic_tuple()))
        return f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.kernel"

    def load_overload(self, signature: Any, context: Any) -> Any:
        for folder in folders():
            with contextlib.suppress(OSError):
                entry = (folder / self._file_name(signature, context.codegen())).read_bytes()
                checksum, payload = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
                if hashlib.sha256(payload).digest() == checksum:
                    return compiler.CompileResult._rebuild(context, *pickle.loads(payload))
        _announce()
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        payload = serialize.dumps(result._reduce())
        entry, name = (
            hashlib.sha256(payload).digest() + payload,
            self._file_name(signature, result.codegen),
        )
        for folder in folders():
            with contextlib.suppress(OSError):
                if _identity() == BUILD_IDENTITY:  # or a module imported since may be a newer one
                    _write(folder / name, entry)
                return


def _write(path: Path, content: bytes) -> None:
    """Not by `tempfile`, which on Windows retries an unwritable folder almost for ever."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{os.urandom(6).hex()}")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
