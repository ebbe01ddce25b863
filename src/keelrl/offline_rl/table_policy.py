"""The policy that `keelrl.load` returns for a run that learned from a log."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from keelrl.common.storage.run_config import RunConfig
from keelrl.envs.spaces.actions import Action
from keelrl.envs.spaces.nested import assemble
from keelrl.envs.spaces.observations import Observation
from keelrl.offline_rl.logs.row_codec import RowCodec, label_text
from keelrl.offline_rl.logs.schema import Schema
from keelrl.runs.acting.actor import Actor
from keelrl.runs.familiarity import FamiliarRange, UnfamiliarFeature
from keelrl.runs.policy import Policy


class TablePolicy(Policy):
    """Takes observations by the log's column names, and returns actions as the log writes them.

    If the run knew an environment's spaces, it also takes that environment's observations.
    """

    def __init__(self, actor: Actor, schema: Schema, config: RunConfig | None = None) -> None:
        super().__init__(actor, config)
        self._codec = RowCodec(schema)
        self._declared = schema.declared

    def _to_space_member(self, obs: object) -> object:
        """Convert one row of the log's columns to a member of the observation space."""
        if self._is_env_observation(obs):
            return obs
        features = self._codec.encode_observation(obs)
        leaves = self._task.observations.decode(Observation(features[None]))
        return assemble(self.observation_space, (leaf[0] for leaf in leaves))

    def _split_batch(self, obs: Any) -> list[Any] | None:
        """The observations in a batch of rows or of columns, or None if `obs` is a single one."""
        if isinstance(obs, list) and obs and isinstance(obs[0], Mapping):
            return obs
        if self._is_env_observation(obs):
            return super()._split_batch(obs)
        if not hasattr(obs, "keys"):
            return list(obs) if np.ndim(np.asarray(obs, object)) == 2 else None
        columns = self._codec.observation_values(obs)
        return list(zip(*columns, strict=True)) if columns and np.ndim(columns[0]) else None

    def _decode_actions(self, action: Action, *, single: bool) -> Any:
        if self._declared:
            return super()._decode_actions(action, single=single)
        actions = self._codec.decode_actions(action)
        return actions[0] if single else np.array(actions.tolist())

    def _unfamiliar_in(
        self, rows: list[object], familiar: FamiliarRange
    ) -> list[list[UnfamiliarFeature]]:
        """A label that the log never held is unfamiliar, although acting on it is an error."""
        readable, new_labels = zip(*map(self._without_new_labels, rows), strict=True)
        found = super()._unfamiliar_in(list(readable), familiar)
        return [
            [entry for entry in entries if entry["feature"] not in new]
            + [{"feature": name, "value": label, "seen": None} for name, label in new.items()]
            for entries, new in zip(found, new_labels, strict=True)
        ]

    def _without_new_labels(self, obs: object) -> tuple[object, dict[str, str]]:
        """The row with a known label in place of each new one, and the new ones by column."""
        if self._is_env_observation(obs):
            return obs, {}
        row, new = {}, {}
        values = self._codec.observation_values(obs)
        for field, value in zip(self._codec.schema.features, values, strict=True):
            row[field.name] = value
            if field.labels and self._codec.label_index(field, value) is None:
                row[field.name], new[field.name] = field.labels[0], label_text(value)
        return row, new

    def _is_env_observation(self, obs: Any) -> bool:
        """Whether `obs` has the environment's form, rather than the log's."""
        paths = [leaf.path for leaf in self._task.observations.leaves]
        by_column = hasattr(obs, "keys") and not all(path and path[0] in obs for path in paths)
        return self._declared and not by_column
