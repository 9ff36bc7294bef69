import os

# Compiling dominates these small tests, and LLVM's optimisations change no result they check.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
os.environ.setdefault("MPLBACKEND", "Agg")

import jax
import numpy as np
import pytest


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
    """No silent rank promotion in the kernels, for users who turn it off."""
    with jax.numpy_rank_promotion("raise"):
        yield
