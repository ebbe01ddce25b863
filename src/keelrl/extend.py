"""What an algorithm or an add-on of your own is made of. See "Extending" in docs/api.md."""

from keelrl.addons.interface import Addon, Rows
from keelrl.algorithms.common import example_input
from keelrl.algorithms.interface import Algorithm, Context, Decision, Update
from keelrl.experience.steps import Batch, Sequences, Steps, Transitions
from keelrl.spaces.actions import Action
from keelrl.spaces.observations import Observation
from keelrl.spaces.task import Task
from keelrl.store.settings import setting

__all__ = [
    "Action",
    "Addon",
    "Algorithm",
    "Batch",
    "Context",
    "Decision",
    "Observation",
    "Rows",
    "Sequences",
    "Steps",
    "Task",
    "Transitions",
    "Update",
    "example_input",
    "setting",
]
