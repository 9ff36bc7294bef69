"""Keeping a step's memory between steps."""

import ctypes
import platform

import jax

M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8


def keep_freed_memory() -> None:
    """glibc hands large blocks back to the system, so each CPU step would fault them in again.

    This affects the whole process, so only the command line calls it. It starts JAX's backend.
    """
    if jax.default_backend() == "cpu" and platform.libc_ver()[0] == "glibc":
        for option, setting in ((M_ARENA_MAX, 1), (M_MMAP_MAX, 0), (M_TRIM_THRESHOLD, -1)):
            ctypes.CDLL(None).mallopt(option, setting)
