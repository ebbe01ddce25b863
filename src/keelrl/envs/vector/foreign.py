"""Gives other libraries' vector environments Gymnasium's interface, without importing them."""

from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv

from keelrl.errors import InputError


class ForeignVector(VectorEnv):
    """An object that has a `VectorEnv`'s interface, but does not inherit from it."""

    def __init__(self, env: Any, num_envs: int, spaces: tuple[gym.Space, gym.Space]) -> None:
        self.env = env
        self.num_envs = num_envs
        self.single_observation_space, self.single_action_space = spaces
        self.metadata = dict(getattr(env, "metadata", None) or {})

    def reset(self, **arguments: Any) -> Any:
        return self.env.reset(**arguments)

    def step(self, actions: Any) -> Any:
        return self.env.step(actions)

    def render(self) -> Any:
        return self.env.render() if hasattr(self.env, "render") else None

    def close(self, **_: Any) -> None:
        getattr(self.env, "close", lambda: None)()

    def members_have(self, name: str) -> bool:
        """Whether the members are objects with this method, which `call` can then reach."""
        return False


class Sb3Vector(ForeignVector):
    """A Stable-Baselines3 `VecEnv`, which resets a member in the step that ends its episode."""

    def __init__(self, env: Any) -> None:
        super().__init__(env, env.num_envs, (env.observation_space, env.action_space))
        self.metadata["autoreset_mode"] = AutoresetMode.SAME_STEP
        self._inner = getattr(env, "unwrapped", env)
        self._normalizes_rewards = getattr(env, "norm_reward", False)

    def reset(self, **arguments: Any) -> Any:
        with suppress(NotImplementedError):
            self.env.seed(arguments["seed"])
        return self.env.reset(), list(self._reset_infos)

    def step(self, actions: Any) -> Any:
        obs, reward, ended, infos = self.env.step(actions)
        if self._normalizes_rewards:  # scores would be in units that keep changing
            reward = self.env.get_original_reward()
        ended, infos = np.asarray(ended, bool), list(infos)
        truncated = np.zeros_like(ended)
        for index in np.flatnonzero(ended).tolist():
            info = infos[index]
            truncated[index] = info.get("TimeLimit.truncated", False)
            final = {"final_obs": info.get("terminal_observation"), "final_info": info}
            infos[index] = {**(self._reset_infos[index] or {}), **final}
        return obs, reward, ended & ~truncated, truncated, infos

    def render(self) -> Any:
        return self.env.get_images()

    def members_have(self, name: str) -> bool:
        # In a `VecEnv` that is one program, the methods that reach members are mostly stubs.
        has_members = hasattr(self._inner, "envs") or hasattr(self._inner, "remotes")
        return has_members and self._inner.has_attr(name)

    def call(self, name: str, *args: object) -> list[Any]:
        return self.env.env_method(name, *args)

    @property
    def _reset_infos(self) -> list[dict[str, Any]]:
        return getattr(self._inner, "reset_infos", None) or [{}] * self.num_envs


class PoolVector(ForeignVector):
    """An EnvPool. A pool takes a seed only when it is made, so a seeded reset makes a new one."""

    def __init__(self, pool: Any) -> None:
        super().__init__(pool, len(pool), (pool.observation_space, pool.action_space))
        self.metadata["autoreset_mode"] = AutoresetMode.NEXT_STEP
        self.spec = EnvSpec("EnvPool", max_episode_steps=pool.config.get("max_episode_steps"))

    def reset(self, **arguments: Any) -> Any:
        old = self.env
        changes = {"seed": arguments["seed"], "env_seed": []}
        config = old.spec.config._replace(**{k: x for k, x in changes.items() if k in old.config})
        self.env = type(old)(type(old.spec)(config))
        vars(self.env).update({k: x for k, x in vars(old).items() if k.startswith("_render")})
        return self.env.reset()

    def render(self) -> Any:
        return self.env.render(self.env.all_env_ids)


def as_gymnasium_vector(env: Any, *, is_copy: bool) -> Any:
    """Another library's vector environment as a `VectorEnv`. Anything else is returned as it is.

    Only in a copy that keelrl made may a pool be replaced beneath its wrappers.
    """
    if _is_pool(env):
        return PoolVector(_usable_pool(env))
    wrapper = env
    while isinstance(wrapper, gym.vector.VectorWrapper):
        if _is_pool(wrapper.env) and _usable_pool(wrapper.env) and is_copy:
            wrapper.env = PoolVector(wrapper.env)
        wrapper = wrapper.env
    if isinstance(env, VectorEnv) or not hasattr(env, "num_envs"):
        return env
    if hasattr(env, "single_observation_space") and hasattr(env, "single_action_space"):
        if env.num_envs == 1 and isinstance(env, gym.Env):  # it works as a single one
            return env
        spaces = env.single_observation_space, env.single_action_space
        return ForeignVector(env, env.num_envs, spaces)
    return Sb3Vector(env) if hasattr(env, "step_wait") else env


def _is_pool(env: object) -> bool:
    return any(kind.__name__ == "EnvPoolMixin" for kind in type(env).__mro__)


def _usable_pool(pool: Any) -> Any:
    if not hasattr(pool, "observation_space"):
        raise InputError("This EnvPool has dm_env's interface. Use envpool.make_gymnasium.")
    if pool.is_async:
        raise InputError(
            "This EnvPool steps only some of its members at a time. Make it without batch_size."
        )
    if pool.config.get("max_num_players", 1) > 1:
        raise InputError("This EnvPool has several players. Make it with max_num_players=1.")
    return pool
