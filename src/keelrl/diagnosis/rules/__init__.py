"""The doctor's rules. Importing this registers them. Each code has an entry in docs/doctor.md."""

from keelrl.diagnosis.rules import (
    environment,
    exploration,
    gate,
    hacking,
    offline,
    outcome,
    sparse,
    updates,
    values,
)

__all__ = [
    "environment",
    "exploration",
    "gate",
    "hacking",
    "offline",
    "outcome",
    "sparse",
    "updates",
    "values",
]
