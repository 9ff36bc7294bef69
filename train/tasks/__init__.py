"""The tasks by name."""

from structured_mixers.train.tasks.base import Batch, Examples, Generated, Spec, Task
from structured_mixers.train.tasks.generated import COPY_ITEMS
from structured_mixers.train.tasks.registry import TASKS, Tasks, load_task
from structured_mixers.train.tasks.tokens import decode, encode, first_token

__all__ = [
    "COPY_ITEMS",
    "TASKS",
    "Batch",
    "Examples",
    "Generated",
    "Spec",
    "Task",
    "Tasks",
    "decode",
    "encode",
    "first_token",
    "load_task",
]
