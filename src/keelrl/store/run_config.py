"""Everything that decides a run's result, as it is kept in config.json."""

from dataclasses import dataclass
from typing import Any, Literal

FORMAT = 1


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    format: int = FORMAT
    kind: Literal["online"] = "online"
    env: str  # what the environment is called in messages
    env_ref: str | None  # what makes it again; None if it was an object in someone's Python
    env_args: dict[str, Any] | None  # None if JSON cannot hold them
    algo: str
    addons: list[str]
    custom: list[str]  # which of "algo", "addons" and "network" were the user's own code
    steps: int
    first_steps: int  # the budget before any extension, which exploration schedules keep to
    seeds: list[int]
    stop_at: float | None
    settings: dict[str, Any]  # every one of them, defaults included
    usual: dict[str, Any]  # for each that the user changed, and for steps: what it would have been
    eval_env: str | None  # what another environment for evaluation is called
    threshold: float | None  # the return at which the environment's makers call it solved
    init: str | None  # the run whose policy this one started from
    recipe: str | None
    loop: Literal["twin", "compiled", "host"]
    device: str
    observation_space: dict[str, Any]
    action_space: dict[str, Any]
    masked: bool
    versions: dict[str, str]
