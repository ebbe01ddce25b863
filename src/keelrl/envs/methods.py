"""Finds an environment's methods, such as `compute_reward`, through wrappers and vectors."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import gymnasium as gym

from keelrl.envs.adapter import Adapter, find_attribute
from keelrl.envs.factory import EnvFactory, is_gymnax
from keelrl.envs.sync_vector import env_errors
from keelrl.envs.vector.layers import first_member, members_have, own_attribute


class EnvMethods:
    """Looks up an environment's methods by name.

    They are bound to a copy that is never stepped, which is made at the first look-up.
    """

    def __init__(self, factory: EnvFactory) -> None:
        self._factory = factory

    def __call__(self, name: str) -> Callable[..., Any] | None:
        """The bound method, or None if the environment has none of that name."""
        env = self._env
        if isinstance(env, gym.vector.VectorEnv):
            if callable(own := own_attribute(env, name)):
                return own
            if (member := first_member(env)) is None:  # it has none, or in other processes
                inner: Any = env.unwrapped  # VectorEnv does not declare `call`
                has_method = members_have(env, name)
                return (lambda *args: inner.call(name, *args)[0]) if has_method else None
            env = member
        found = None if is_gymnax(env) else find_attribute(env, name)
        return found if callable(found) else None

    def close(self) -> None:
        """Close the copy, if one was made."""
        if "_env" in vars(self) and self._factory.instance is None:
            getattr(self._env, "close", lambda: None)()

    @cached_property
    def _env(self) -> Any:
        env = self._factory.make()
        single = not (is_gymnax(env) or isinstance(env, gym.vector.VectorEnv))
        if single and self._factory.instance is None:
            with env_errors(self._factory.name):  # many set their attributes only in reset
                Adapter(env).reset(0)
        return env
