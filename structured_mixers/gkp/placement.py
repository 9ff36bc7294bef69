"""Parameters that put a row's bump at a chosen lag."""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from structured_mixers._core import checks, sharding
from structured_mixers.gkp import rows, shape

LARGEST_LOG_TILT = 30.0
BISECTIONS = 48
MEAN_TOLERANCE = 1e-3


def near_binomial(mean_lag: ArrayLike, depth: int) -> Float[Array, "*batch 6"]:
    """Positive parameters whose row has about this mean lag, in closed form.

    With both betas at 0 the row is binomial; they are kept small but positive so that they learn.
    """
    checks.count("depth", depth)
    share = checks.parameter("mean_lag", mean_lag)[..., None] / depth
    valid = (share > 0) & (share < 1)
    checks.domain(valid, "mean_lag", f"values strictly between 0 and {depth}")
    triples = [side * size for side in (1 - share, share) for size in (1, 0.02, 1)]
    return checks.nan_unless(valid, jnp.concatenate(triples, axis=-1))


@sharding.on_any_mesh
def grow(
    params: ArrayLike, depth: int, new_depth: int, *, epsilon: float = 0.0
) -> Float[Array, "*batch 6"]:
    """Parameters whose row at `new_depth` has the mean lag that `params` gives at `depth`.

    Of the solutions tried, the one nearest in width is kept. With `epsilon`, the mean that is
    kept is that of the floored rows.
    """
    params = rows.check(params, depth)
    checks.count("depth", depth)
    checks.count("new_depth", new_depth, depth, rows.MAX_DEPTH)
    grown = _grow(params, depth, new_depth, epsilon)
    expected = f"rows whose mean lag can be reached at depth {new_depth} with epsilon={epsilon}"
    checks.domain(jnp.isfinite(grown).all(-1), "params", expected)
    return grown


@functools.partial(jax.jit, static_argnums=(1, 2))
def _grow(params: Array, depth: int, new_depth: int, epsilon: float) -> Array:
    flat = params.reshape(-1, 2, 3)
    before = rows.floor(rows.row(flat.reshape(-1, 6), depth), epsilon)
    target = shape.mean_lag(before)

    def solve(beta_scale: Array) -> tuple[Array, Array]:
        triples = flat.at[..., 1].multiply(beta_scale)
        log_row = rows.log_row(triples.reshape(-1, 6), new_depth)
        lags = jnp.arange(new_depth + 1, dtype=params.dtype)[None] - target[:, None]

        # Scaling the primed triple by t multiplies T(n, k) by t^k, and the mean rises with t.
        def tilted(log_tilt: Array) -> Array:
            return rows.floor(jax.nn.softmax(log_row + log_tilt[:, None] * lags), epsilon)

        def bisect(index: Array, log_tilt: Array) -> Array:
            stride = LARGEST_LOG_TILT * 0.5 ** (index + 1).astype(params.dtype)
            return log_tilt + stride * jnp.sign(target - shape.mean_lag(tilted(log_tilt)))

        log_tilt = lax.fori_loop(0, BISECTIONS, bisect, jnp.zeros_like(target))
        after = tilted(log_tilt)
        reached = jnp.abs(shape.mean_lag(after) - target) <= MEAN_TOLERANCE * (1 + target)
        misfit = jnp.where(reached, jnp.abs(shape.width(after) - shape.width(before)), jnp.inf)
        # Shrink whichever triple must be the smaller, so that no parameter grows.
        log_scales = jnp.minimum(jnp.stack([-log_tilt, log_tilt], axis=1), 0)
        return (triples * jnp.exp(log_scales)[..., None]).reshape(-1, 6), misfit

    # Where beta dominates, the tilt needed is exponential in depth; a smaller beta avoids that.
    ratio = depth / new_depth
    candidates, misfits = lax.map(solve, jnp.array([1, ratio, ratio**2, 1e-20], params.dtype))
    best = jnp.take_along_axis(candidates, misfits.argmin(0)[None, :, None], axis=0)[0]
    return checks.nan_unless(jnp.isfinite(misfits.min(0)), best).reshape(params.shape)
