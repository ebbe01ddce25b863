"""Finds algorithms and add-ons by name, or takes the user's own. Importing this imports none.

To add a built-in one, add a line to its table here.
"""

import dataclasses
from typing import TYPE_CHECKING, Literal, TypeAlias, TypeVar, overload

from keelrl.common.imports import absolute_reference, resolve_reference
from keelrl.common.lazy import Lazy
from keelrl.errors import InputError, unknown_name

if TYPE_CHECKING:
    from keelrl.core.addons.interface import Addon
    from keelrl.core.algorithms.interface import Algorithm

    # A built-in name, a reference such as "file.py:Class", or the user's class or instance.
    AlgorithmChoice: TypeAlias = str | Algorithm | type[Algorithm]
    AddonChoice: TypeAlias = str | Addon | type[Addon]
else:  # the interfaces import JAX, which the process that starts the workers must not
    AlgorithmChoice = AddonChoice = object

Kind = Literal["algorithm", "add-on"]
Choice = TypeVar("Choice")

ALGORITHMS = {
    "ppo": "keelrl.core.algorithms.ppo:PPO",
    "dqn": "keelrl.core.algorithms.dqn:DQN",
    "pqn": "keelrl.core.algorithms.pqn:PQN",
    "sac": "keelrl.core.algorithms.sac:SAC",
    "td3": "keelrl.core.algorithms.td3:TD3",
    "ddpg": "keelrl.core.algorithms.ddpg:DDPG",
    "trpo": "keelrl.core.algorithms.trpo:TRPO",
    "rgpo": "keelrl.core.algorithms.rgpo:RGPO",
    "a2c": "keelrl.core.algorithms.a2c:A2C",
    "off-policy-a2c": "keelrl.core.algorithms.off_policy_a2c:OffPolicyA2C",
    "actor-critic": "keelrl.core.algorithms.actor_critic:QActorCritic",
    "reinforce": "keelrl.core.algorithms.reinforce:Reinforce",
    "ars": "keelrl.core.algorithms.ars:ARS",
    "q-learning": "keelrl.core.algorithms.q_learning:QLearning",
    "sarsa": "keelrl.core.algorithms.sarsa:Sarsa",
}
OFFLINE = {
    "iql": "keelrl.core.algorithms.iql:IQL",
    "bc": "keelrl.core.algorithms.bc:BC",
    "cql": "keelrl.core.algorithms.cql:CQL",
    "td3-bc": "keelrl.core.algorithms.td3_bc:TD3BC",
    "dt": "keelrl.core.algorithms.dt:DT",
    "reward-model": "keelrl.core.algorithms.reward_model:RewardModel",
}
ADDONS = {
    "per": "keelrl.core.addons.per:PrioritizedReplay",
    "her": "keelrl.core.addons.her:HER",
    "shaping": "keelrl.core.addons.shaping:Shaping",
    "rnd": "keelrl.core.addons.rnd:RND",
    "icm": "keelrl.core.addons.icm:ICM",
    "lagrangian": "keelrl.core.addons.lagrangian:Lagrangian",
}
_KINDS = {"algorithm": ALGORITHMS | OFFLINE, "add-on": ADDONS}
_REQUIRED_ATTRIBUTES = {
    "algorithm": ("gamma", "n_envs", "prepare", "experience", "init", "act", "update"),
    "add-on": ("needs_replay", "needs_python", "init", "stored", "sample", "reward", "weigh"),
}


def resolve_name(kind: Kind, choice: Choice) -> Choice | str:
    """Check what the user chose, and put it in standard form.

    Returns a built-in name, a reference that works from any folder, or the user's object as it is.
    """
    if not isinstance(choice, str):
        return choice
    if ":" in choice or choice.endswith(".py"):
        return absolute_reference(choice)
    if (name := choice.lower().replace("_", "-").replace("+", "-")) in _KINDS[kind]:
        return name
    if kind == "add-on" and "," in name:
        raise InputError(f"Give each add-on its own flag: --with {name.replace(',', ' --with ')}.")
    if kind == "add-on" and name in ALGORITHMS:
        raise InputError(f"{choice} is an algorithm, not an add-on. Use --algo {name}.")
    if kind == "algorithm" and choice.lower() in ADDONS:
        raise InputError(f"{choice} is an add-on, not an algorithm. Use --with {choice}.")
    if kind == "algorithm" and name in ("sft", "dpo", "simpo", "orpo", "kto", "rlhf", "grpo"):
        raise InputError(f"{choice} fine-tunes a language model. Use `keelrl align MODEL FILE`.")
    raise unknown_name(kind, choice, _KINDS[kind])


def is_built_in(choice: object, kind: str | None = None) -> bool:
    """Whether `choice` is the name of a built-in algorithm or add-on, of `kind` if one is given."""
    kinds = [_KINDS[kind]] if kind else _KINDS.values()
    return isinstance(choice, str) and any(choice in names for names in kinds)


def name_of(choice: object) -> str:
    """The name that a run stores for an algorithm or an add-on, in lower case."""
    if isinstance(choice, str):
        return choice.rpartition(":")[2].lower()
    return (choice if isinstance(choice, type) else type(choice)).__name__.lower()


@overload
def instantiate(kind: Literal["algorithm"], choice: AlgorithmChoice) -> "Algorithm": ...
@overload
def instantiate(kind: Literal["add-on"], choice: AddonChoice) -> "Addon": ...
def instantiate(kind: Kind, choice: object) -> object:
    """Import and build the algorithm or add-on, and check that it has the required attributes."""
    found = choice
    if isinstance(choice, str) and is_built_in(choice):
        built_in: Lazy[type] = Lazy(_KINDS[kind][choice])
        return built_in.load()()
    if isinstance(choice, str):
        found = resolve_reference(choice)
    guide = "See docs/reference/extending.md."
    if not dataclasses.is_dataclass(found):
        raise InputError(f"The {kind} {name_of(choice)} must be a frozen dataclass. {guide}")
    try:
        instance = found() if isinstance(found, type) else found
    except TypeError as error:
        raise InputError(f"Give every setting of {name_of(choice)} a default: {error}.") from None
    if missing := [name for name in _REQUIRED_ATTRIBUTES[kind] if not hasattr(instance, name)]:
        raise InputError(f"The {kind} {name_of(choice)} has no {', '.join(missing)}. {guide}")
    return instance
