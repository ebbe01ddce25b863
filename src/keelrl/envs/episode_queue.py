"""Decides which environment plays each of a list of seeded episodes, and when."""

from collections.abc import Sequence

from keelrl.envs.sync_vector import Envs


class EpisodeQueue:
    """Hands out episodes, by their places in `seeds`, to environments that are free.

    A batched environment has one seed for all its N members. There, the episode of seed s is the
    first one of member s mod N after `reset(seed=s - s mod N)`. Taking whichever episodes end
    first would favour the short ones.
    """

    def __init__(self, envs: Envs, seeds: Sequence[int]) -> None:
        self._envs = envs
        self._seeds = seeds
        self._next = 0

    def take(self, free: Sequence[int], *, others_running: bool) -> dict[int, int]:
        """The episodes to start now, by environment. `free` are those that have become free."""
        waiting = range(self._next, len(self._seeds))
        starting: dict[int, int] = {}
        if not self._envs.batched:
            starting = dict(zip(free, waiting, strict=False))
        elif not others_running:
            for episode in waiting:
                batch, member = divmod(self._seeds[episode], self._envs.count)
                if member in starting or batch != self._seeds[self._next] // self._envs.count:
                    break
                starting[member] = episode
        self._next += len(starting)
        return starting
