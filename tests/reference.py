"""Slow float64 versions of every operation, written from the definitions with NumPy and SciPy."""

import itertools

import numpy as np
import scipy.linalg
import scipy.special


def normal(rng, *shape):
    return rng.normal(size=shape).astype(np.float32)


def assert_close(actual, expected, tolerance=2e-5):
    """The largest error is within `tolerance` of the largest expected value."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    assert np.isfinite(expected.astype(complex)).all()
    scale = np.abs(expected.astype(complex)).max(initial=0)
    error = np.abs(actual.astype(complex) - expected.astype(complex)).max(initial=0)
    assert error <= tolerance * scale, f"error {error} at scale {scale}"


def spans(ids):
    """The slice of each sequence in one row of segment ids."""
    start = 0
    for value, run in itertools.groupby(ids):
        stop = start + len(list(run))
        if value:
            yield slice(start, stop)
        start = stop


def random_ids(rng, batch, length, mean_run):
    """Runs of ids 0, 1 and 2, so that padding lies anywhere and ids come back."""
    return (1 + np.cumsum(rng.random((batch, length)) < 1 / mean_run, axis=1, dtype=np.int32)) % 3


def separately(function, x, ids):
    """`function(x[row, span], row, span)` for every sequence, and zero at padding."""
    y = np.zeros(x.shape, complex if np.iscomplexobj(x) else float)
    for row in range(len(x)):
        for span in spans(ids[row]):
            y[row, span] = function(x[row, span], row, span)
    return y


def mix(matrices, x):
    """matrices[heads, length, length] times x[..., length, channels]."""
    by_head = np.asarray(x).reshape(*x.shape[:-1], len(matrices), -1)
    return np.einsum("hts,...shd->...thd", matrices, by_head, optimize=True).reshape(x.shape)


def lag_matrices(kernel, length, ahead=0):
    kernel = np.pad(np.asarray(kernel) * np.float64(1), ((0, 0), (length, length)))
    centre = length + ahead
    return np.stack(
        [scipy.linalg.toeplitz(k[centre:][:length], k[centre::-1][:length]) for k in kernel]
    )


def conv(x, kernel, ahead=0, ids=None):
    if ids is not None:
        return separately(lambda part, *_: conv(part, kernel, ahead), x, ids)
    return mix(lag_matrices(kernel, x.shape[-2], ahead), x)


def slope(function, value, direction, step=1e-6):
    """The directional derivative by central differences in float64."""
    value = np.asarray(value) * np.float64(1)
    direction = np.asarray(direction) * np.float64(1)
    return (function(value + step * direction) - function(value - step * direction)) / (2 * step)


def integer_gkp_row(params, depth):
    a, b, c, a2, b2, c2 = map(int, params)
    row = [1]
    for n in range(1, depth + 1):
        stay, move = [*row, 0], [0, *row]
        row = [
            (a * n + b * k + c) * stay[k] + (a2 * n + b2 * k + c2) * move[k] for k in range(n + 1)
        ]
    return row


def gkp_log_row(params, depth):
    a, b, c, a2, b2, c2 = np.moveaxis(np.asarray(params, float), -1, 0)[..., None]
    row = np.zeros_like(a)
    edge = np.full_like(a, -np.inf)
    with np.errstate(divide="ignore"):
        for n in range(1, depth + 1):
            k = np.arange(n + 1)
            stay = np.log(a * n + b * k + c) + np.concatenate([row, edge], -1)
            move = np.log(a2 * n + b2 * k + c2) + np.concatenate([edge, row], -1)
            row = np.logaddexp(stay, move)
    return row - scipy.special.logsumexp(row, -1, keepdims=True)


def log_spectrum(f0, c, points):
    series = np.polynomial.polynomial.polyval(
        np.exp(2j * np.pi * np.arange(points) / points), np.r_[0, np.asarray(c, complex)]
    )
    return float(f0) + 2 * series.real


def toeplitz_matrix(f0, c, length):
    points = 2 * length + 200 * len(c)
    column = np.fft.fft(np.exp(log_spectrum(f0, c, points)))[:length] / points
    return scipy.linalg.toeplitz(column if np.iscomplexobj(c) else column.real)


def causal_kernel(f0, c, length):
    """The power series of exp(f0 / 2 + sum c_k z^k), from h' = (sum c_k z^k)' h."""
    c = np.asarray(c) * np.float64(1)
    h = np.zeros(length, c.dtype)
    h[0] = np.exp(float(f0) / 2)
    for m in range(1, length):
        k = np.arange(1, min(m, len(c)) + 1)
        h[m] = (k * c[k - 1] * h[m - k]).sum() / m
    return h


def toeplitz_matrices(f0, c, length, causal):
    pairs = list(zip(f0, c, strict=True))
    if causal:
        return lag_matrices([causal_kernel(*pair, length) for pair in pairs], length)
    return np.stack([toeplitz_matrix(*pair, length) for pair in pairs])


def toeplitz_logdet(f0, c, length):
    """By QR of a square root of T, which halves the exponent of the condition number."""
    points = length + 100 * len(c)
    f = log_spectrum(f0, c, points)
    powers = np.exp(2j * np.pi * np.outer(np.arange(points), np.arange(length)) / points)
    root = (np.exp(f / 2)[:, None] * powers / points**0.5)[np.argsort(-f)]
    return 2 * np.log(np.abs(np.diag(np.linalg.qr(root, mode="r")))).sum()


def bidiagonal_factor(gates, move, boundary):
    length = len(gates)
    factor = np.eye(length)
    for row, gate in enumerate(np.asarray(gates, float)):
        column = row + move
        if not 0 <= column < length:
            column = {"zero": row, "reflect": row - move, "periodic": column % length}[boundary]
        factor[row, row] -= gate
        factor[row, column if length > 1 else 0] += gate
    return factor


def bidiagonal_matrices(lower, upper, length, boundary="zero"):
    """L_1 ... L_p U_q ... U_1 for gates [length or 1, heads, factors]."""
    lower, upper = (np.broadcast_to(g, (length, *g.shape[1:])) for g in (lower, upper))
    matrices = []
    for head in range(lower.shape[1]):
        matrix = np.eye(length)
        for gates in lower[:, head].T:
            matrix = matrix @ bidiagonal_factor(gates, -1, boundary)
        for gates in upper[:, head].T[::-1]:
            matrix = matrix @ bidiagonal_factor(gates, 1, boundary)
        matrices.append(matrix)
    return np.stack(matrices)


def local_attention(query, key, value, bias):
    heads, window = bias.shape
    q, k, v = (np.asarray(a, float).reshape(len(a), heads, -1) for a in (query, key, value))
    y = np.zeros_like(q)
    for t in range(len(q)):
        lags = np.arange(min(window, t + 1))
        scores = np.einsum("hd,khd->hk", q[t], k[t - lags]) / q.shape[-1] ** 0.5 + bias[:, lags]
        y[t] = np.einsum("hk,khd->hd", scipy.special.softmax(scores, -1), v[t - lags])
    return y.reshape(query.shape)
