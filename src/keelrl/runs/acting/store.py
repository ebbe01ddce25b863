"""Writes graph.json as a run starts. With a warm cache, that traces nothing."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from keelrl.common.storage.files import write_text
from keelrl.common.storage.run_folder import SeedFolder
from keelrl.core.loops.learner import LearnerState
from keelrl.runs.build.learner import RunComponents


def store_graph(
    components: RunComponents, folders: Iterable[SeedFolder], state: Callable[[], LearnerState]
) -> None:
    """Give each seed's folder the policies' graph, if they have one. `state` gives one seed's."""
    if components.config.acts_with_users_code:
        return

    def traced() -> str:
        from keelrl.common.storage.policy_graph import graph_text
        from keelrl.runs.acting.trace import trace_policy

        policy = trace_policy(components, state())
        return graph_text(policy) if policy else ""

    # Add-ons take no part in acting, so even a user's own need not keep the graph from the cache.
    config, learner = replace(components.config, custom=[]), replace(components.learner, addons=())
    if text := replace(components, config=config, learner=learner).compiler().text("graph", traced):
        for folder in folders:
            write_text(folder.graph, text)
