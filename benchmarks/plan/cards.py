"""The cards, and compiling for one that is not there."""

import functools
import os
from collections.abc import Callable
from importlib import metadata
from typing import Any, NamedTuple

import jax
from jax.experimental import topologies


class Card(NamedTuple):
    """From NVIDIA's data sheets. Rates of arithmetic are dense, in TFLOP/s."""

    name: str
    capability: tuple[int, int]
    multiprocessors: int
    shared_kilobytes: int
    gigabytes: int
    gigabytes_per_second: int
    float32: float
    tf32: float
    bfloat16: float


CARDS = {
    card.name: card
    for card in (
        Card("H100", (9, 0), 132, 227, 80, 3350, 67, 495, 989),
        Card("A100", (8, 0), 108, 163, 40, 1555, 19.5, 156, 312),
        Card("L4", (8, 9), 58, 99, 24, 300, 30, 60, 121),
        Card("T4", (7, 5), 40, 64, 16, 320, 8.1, 8.1, 8.1),
    )
}


def is_installed() -> bool:
    return any("cuda" in plugin.name for plugin in metadata.entry_points(group="jax_plugins"))


@functools.cache
def absent_device(card: Card) -> jax.Device:
    """A device that can be compiled for, but runs nothing. Ask before using any other."""
    os.environ.setdefault("JAX_SKIP_CUDA_CONSTRAINTS_CHECK", "1")
    jax.config.update("jax_platforms", "cpu")
    hardware = {
        "core_count": card.multiprocessors,
        "device_memory_size": card.gigabytes * 2**30,
        "memory_bandwidth": card.gigabytes_per_second * 10**9,
        "shared_memory_per_block_optin": card.shared_kilobytes * 2**10,
        "shared_memory_per_core": (card.shared_kilobytes + 1) * 2**10,
        "shared_memory_per_block": 48 * 2**10,
        "l2_cache_size": 40 * 2**20,
        "clock_rate_ghz": 1.7,
        "fpus_per_core": 128,
        "threads_per_warp": 32,
        "cuda_compute_capability": "{{major: {} minor: {}}}".format(*card.capability),
        "threads_per_block_limit": 1024,
        "threads_per_core_limit": 2048,
        **{f"registers_per_{unit}_limit": 2**16 for unit in ("block", "core")},
        **{f"block_dim_limit_{a}": 2 ** (31 if a == "x" else 16) - 1 for a in "xyz"},
    }
    description = {
        "platform_name": '"CUDA"',
        "device_description_str": f'"NVIDIA {card.name}"',
        "runtime_version": "{major: 12 minor: 9}",
        "dnn_version_info": "{major: 9 minor: 7}",
        "gpu_device_info": f"{{{_text_proto(hardware)}}}",
    }
    options = {"target_config": _text_proto(description), "topology": "1x1x1"}
    return topologies.get_topology_desc(platform="cuda", **options).devices[0]


def _text_proto(fields: dict[str, Any]) -> str:
    return " ".join(f"{name}: {value}" for name, value in fields.items())


def compile_for(card: Card, function: Callable[..., Any], *arguments: Any) -> jax.stages.Compiled:
    """Only the shapes and dtypes of the arguments matter."""
    place = jax.sharding.SingleDeviceSharding(absent_device(card))
    shapes = jax.tree.map(
        lambda v: jax.ShapeDtypeStruct(v.shape, v.dtype, sharding=place), arguments
    )
    return jax.jit(function).lower(*shapes).compile()
