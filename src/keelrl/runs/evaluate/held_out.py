"""Evaluates in a validation or a test environment, and in the others for comparison."""

from collections.abc import Mapping

from keelrl.common.findings import Finding
from keelrl.common.heartbeat import Heartbeat
from keelrl.common.storage.run_config import Split
from keelrl.core.loops.agent import PolicyState
from keelrl.core.loops.eval_rollouts import Episodes
from keelrl.envs.factory import EnvFactory
from keelrl.runs.build.learner import RunComponents
from keelrl.runs.config.evaluation import played_envs
from keelrl.runs.evaluate.evaluator import EnvEvaluator


class HeldOutEvaluator:
    """The `PolicyEvaluator` of a run with several environments.

    Checkpoints are chosen in the validation environment, or without one in the training
    environment. The last of `envs` gives the final score, and is not even made before that.
    """

    def __init__(
        self, components: RunComponents, envs: Mapping[Split, EnvFactory], heartbeat: Heartbeat
    ) -> None:
        self._all = {split: EnvEvaluator(components, env, heartbeat) for split, env in envs.items()}
        self._selecting = self._all.get("validation", self._all["training"])
        *self._others, self._scored = played_envs(envs)

    def warm_up(self, policy: PolicyState) -> None:
        self._selecting.warm_up(policy)

    def select(
        self, policy: PolicyState, error_prefix: str, threshold: float | None = None
    ) -> Episodes:
        return self._selecting.select(policy, error_prefix, threshold)

    def confirm_threshold(
        self, policy: PolicyState, threshold: float, attempt: int, error_prefix: str
    ) -> bool:
        return self._selecting.confirm_threshold(policy, threshold, attempt, error_prefix)

    def score(
        self, policy: PolicyState, episodes: int, error_prefix: str, *, traced: int = 0
    ) -> Episodes:
        def score_in(split: Split, traced: int) -> Episodes:
            place = f"{error_prefix} in the {split} environment"
            return self._all[split].score(policy, episodes, place, traced=traced)

        elsewhere = {str(split): score_in(split, 0) for split in self._others}
        return score_in(self._scored, traced)._replace(elsewhere=elsewhere)

    def can_afford_evaluation(self, evaluation_steps: int, progress: float) -> bool:
        return self._selecting.can_afford_evaluation(evaluation_steps, progress)

    def final_episodes(self, episode_length: float) -> int:
        return self._selecting.final_episodes(episode_length)

    def findings(self, final: Episodes, *, count_was_chosen: bool) -> list[Finding]:
        return self._all[self._scored].findings(final, count_was_chosen=count_was_chosen)

    def close(self) -> None:
        for evaluator in self._all.values():
            evaluator.close()
