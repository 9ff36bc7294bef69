"""Normalised rows of T(n, k) = (a n + b k + c) T(n-1, k) + (a' n + b' k + c') T(n-1, k-1)."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float

from structured_mixers._core import accurate, arrays, checks, sharding
from structured_mixers.gkp import ratios, recurrence

MAX_DEPTH = 2**16


def row(params: ArrayLike, depth: int) -> Float[Array, "*batch lags"]:
    """Row `depth` of the GKP array, scaled to sum to 1. It is log-concave, hence unimodal.

    `params[..., 6] >= 0` holds alpha, beta, gamma, alpha', beta', gamma'.
    """
    return jnp.exp(log_row(params, depth))


@sharding.on_any_mesh
def log_row(params: ArrayLike, depth: int) -> Float[Array, "*batch lags"]:
    """The logarithm of `row`, accurate in tails where the row underflows; -inf at exact zeros."""
    return _log_row(check(params, depth), depth)


@sharding.on_any_mesh
def mixture(params: ArrayLike, row_logits: ArrayLike) -> Float[Array, "*batch lags"]:
    """The average of rows 1..K with weights softmax(row_logits[..., K]). Not always log-concave."""
    logits = checks.parameter("row_logits", row_logits)
    shaped = logits.ndim >= 1 and logits.shape[-1] >= 1
    checks.require(shaped, "row_logits", f"shape {logits.shape}", "shape [..., depth >= 1]")
    params = check(params, logits.shape[-1])
    checks.broadcasts("row_logits", logits.shape, params.shape[:-1] + logits.shape[-1:])
    return _mixture(params, logits)


def floor(weights: ArrayLike, epsilon: float) -> Float[Array, "*batch lags"]:
    """(w + epsilon) / sum(w + epsilon): every lag keeps some weight, and log-concavity is lost."""
    weights = checks.parameter("weights", weights)
    valid = jnp.asarray(epsilon) >= 0
    checks.domain(valid, "epsilon", "epsilon >= 0")
    return checks.nan_unless(
        valid, (weights + epsilon) / (weights + epsilon).sum(-1, keepdims=True)
    )


def check(value: ArrayLike, depth: int) -> Float[Array, "*batch 6"]:
    params = checks.parameter("params", value)
    checks.require(params.shape[-1:] == (6,), "params", f"shape {params.shape}", "shape [..., 6]")
    checks.count("depth", depth, 0, MAX_DEPTH)
    expected = "finite values >= 0 whose row is not all zero (beta alone gives such a row)"
    checks.domain(_valid(params, depth), "params", expected)
    return params


@functools.partial(jax.jit, static_argnums=1)
def _valid(params: Array, depth: int) -> Bool[Array, "*batch"]:
    alive = (_scale(params).triples[0, ::2].reshape(2, *params.shape[:-1]) > 0).any(0)
    alive = (alive & (params[..., :3] > 0).any(-1)) | (params[..., 3:] > 0).any(-1)
    return (alive | (depth == 0)) & ((params >= 0) & jnp.isfinite(params)).all(-1)


class _Scaled(NamedTuple):
    """Scaling the primed triple by t multiplies T(n, k) by t^k; scaling all six changes nothing."""

    triples: recurrence.Triples
    log_tilt: Float[Array, "rows 1"]
    stays: Bool[Array, "rows 1"]  # False where the unprimed triple is all zero.
    moves: Bool[Array, "rows 1"]  # False where the primed triple is all zero.


def _scale(params: Array) -> _Scaled:
    triples = params.reshape(-1, 2, 3).transpose(1, 2, 0)
    present = (triples > 0).any(1, keepdims=True)
    triples = jnp.where(present, triples, 1)
    is_largest = jax.nn.one_hot(triples.argmax(1), 3, axis=1, dtype=bool)
    largest = jnp.where(is_largest, triples, 0).sum(1, keepdims=True)
    # Division's derivative squares the divisor, so bring it near 1 by a constant first.
    unit = lax.stop_gradient(largest)
    scaled = jnp.where(is_largest, 1, (triples / unit) / (largest / unit))
    unresolved = scaled < recurrence.smallest_parameter(params)
    scaled -= lax.stop_gradient(jnp.where(unresolved, scaled, 0))
    log_tilt = accurate.log(largest[1]) - accurate.log(largest[0])
    return _Scaled(scaled, log_tilt.T, present[0].T, present[1].T)


def _from_log_ratios(log_ratios: Array, scaled: _Scaled, depth: Array | int) -> Array:
    """Sum the ratios outwards from the mode, so that rounding lands in the tails."""
    falls = log_ratios - scaled.log_tilt
    falls = jnp.where(scaled.stays, falls, -jnp.inf)
    inside = jnp.arange(falls.shape[1])[None] < depth
    falls = jnp.where(scaled.moves & inside, falls, jnp.inf)
    after = lax.cumsum(jnp.where(falls > 0, falls, 0), 1)
    before = lax.cumsum(jnp.where(falls > 0, 0, falls), 1, reverse=True)
    logs = arrays.pad(before, 0, 1, 1) - arrays.pad(after, 1, 0, 1)
    return logs - accurate.logsumexp(logs)


def _finish(flat: Array, params: Array, depth: int) -> Array:
    return checks.nan_unless(_valid(params, depth), flat.reshape(*params.shape[:-1], depth + 1))


@functools.partial(jax.jit, static_argnums=1)
def _log_row(params: Array, depth: int) -> Array:
    if depth == 0:
        return _finish(jnp.zeros_like(params[..., 0]), params, depth)
    scaled = _scale(params)
    log_ratios = ratios.log_ratios(scaled.triples, depth)
    return _finish(_from_log_ratios(log_ratios, scaled, depth), params, depth)


@jax.jit
def _mixture(params: Array, logits: Array) -> Array:
    depth, scaled = logits.shape[-1], _scale(params)
    shares = jnp.broadcast_to(jax.nn.softmax(logits), (*params.shape[:-1], depth))
    shares = shares.reshape(-1, depth).astype(params.dtype)

    no_directions = scaled.triples[:, None][:, :0]

    @jax.checkpoint
    def add_row(carry: tuple, step: tuple) -> tuple[tuple, None]:
        (state, inverse, total), (n, share, growth, term) = carry, step
        state = ratios.next_rows(state, recurrence.lines(scaled.triples, no_directions, n[None]))
        both = jnp.concatenate([jnp.where(n > 1, inverse + growth, -jnp.inf), term], 1)
        inverse = accurate.logsumexp(both)
        first = recurrence.from_inverse(scaled.triples, inverse)
        log_ratios = jnp.concatenate([first, recurrence.logarithms(state)], 1)
        weights = jnp.exp(_from_log_ratios(log_ratios, scaled, n))
        return (state, inverse, total + share * weights), None

    # Checkpointing blocks of sqrt(depth) rows keeps the gradient's memory at depth^1.5.
    block = math.isqrt(depth)
    idle = -depth % block
    by_row = shares, *recurrence.first_ratio_steps(scaled.triples, depth)
    steps = jnp.arange(1 - idle, depth + 1), *(arrays.pad(v.T[..., None], idle, 0) for v in by_row)
    blocks = jax.tree.map(lambda v: arrays.split_time(v, block), steps)
    zeros = sharding.varying_like(jnp.zeros_like(shares, shape=(len(shares), depth + 1)), params)
    first = recurrence.start(scaled.triples, depth), jnp.zeros_like(scaled.log_tilt), zeros
    (*_, total), _ = lax.scan(jax.checkpoint(functools.partial(lax.scan, add_row)), first, blocks)
    return _finish(total, params, depth)
