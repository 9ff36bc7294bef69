"""What a program would cost on an NVIDIA card, from XLA's GPU compiler and without the card."""

from structured_mixers.benchmarks.plan.cards import CARDS, absent_device, compile_for, is_installed
from structured_mixers.benchmarks.plan.cost import Cost, cost_of
from structured_mixers.benchmarks.plan.table import report

__all__ = ["CARDS", "Cost", "absent_device", "compile_for", "cost_of", "is_installed", "report"]
