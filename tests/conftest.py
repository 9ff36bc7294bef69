import os
from pathlib import Path

# Compiling dominates these small tests, and LLVM's optimisations change no result they check.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.02")
os.environ.setdefault("MPLBACKEND", "Agg")

import jaxtyping

LIBRARY = ("_core", "attention", "bidiagonal", "conv", "gkp", "layers", "toeplitz")
jaxtyping.install_import_hook([f"structured_mixers.{name}" for name in LIBRARY], "shapes.enforce")

import jax
import numpy as np
import pytest

from structured_mixers._core import platform

PATHS = ("cpu", "accelerator")
traced_for = ["cpu"]
# Each compiled program maps memory, and Linux allows a process 65,530 mappings before XLA aborts.
MAPS, MOST_MAPS = Path("/proc/self/maps"), 30_000


def pytest_configure(config):
    """All processes, both paths and later runs share each compiled program, keyed by its code."""
    folder = str(config.cache.mkdir("compiled"))
    os.environ["JAX_COMPILATION_CACHE_DIR"] = folder
    jax.config.update("jax_compilation_cache_dir", folder)


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("both_paths"):
        metafunc.parametrize("path", PATHS, indirect=True)
    elif metafunc.definition.get_closest_marker("accelerator_path"):
        metafunc.parametrize("path", PATHS[1:], indirect=True)


def pytest_collection_modifyitems(items):
    """Changing the path empties JAX's caches, so the tests of each stay together."""
    items.sort(key=lambda item: "[accelerator" in item.name or "accelerator]" in item.name)


@pytest.fixture(autouse=True)
def path(request, monkeypatch):
    """With "accelerator", a CPU runs the code that a GPU or a TPU gets."""
    name = getattr(request, "param", "cpu")
    if traced_for != [name] or (MAPS.exists() and MAPS.read_bytes().count(b"\n") > MOST_MAPS):
        jax.clear_caches()
        traced_for[:] = [name]
    if name == "accelerator":
        monkeypatch.setattr(platform, "choose", lambda *given, cpu, default: default(*given))
        monkeypatch.setattr(platform, "is_one_cpu", lambda *_: False)
    return name


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def x64():
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", False)


@pytest.fixture
def strict():
    """No silent promotion of rank or dtype, for users who turn them off."""
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        yield
