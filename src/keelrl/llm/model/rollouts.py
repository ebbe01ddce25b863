"""What RLHF and GRPO share: sampling and scoring a batch of answers, and its minibatches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from keelrl.llm.data.pairs import Prompt
from keelrl.llm.model import generation
from keelrl.llm.model.policy_model import PolicyModel
from keelrl.llm.model.scorers import CombinedReward
from keelrl.llm.model.tokenization import Example
from keelrl.llm.settings import AlignSettings

# Each purpose has a random stream: choosing prompts, sampling answers, ordering minibatches.
_PROMPTS, _DRAWS, _ORDER = range(3)


class Rollout(NamedTuple):
    """One step's sampled answers. Those to one prompt are adjacent."""

    answers: list[Example]
    rewards: np.ndarray  # [answer]
    metrics: dict[str, float]  # the means of the reward, of its parts and of the length


@dataclass(frozen=True)
class Rollouts:
    """Makes a seed's rollouts. Each depends only on the model, the seed and the step."""

    policy: PolicyModel
    settings: AlignSettings
    prompts: Sequence[Prompt]
    reward: CombinedReward
    seed: int

    def sample(self, step: int, *, group_size: int = 1, temperature: float = 1.0) -> Rollout:
        """Sample `batch_size` answers, `group_size` of them to each prompt, and score them."""
        policy, max_new_tokens = self.policy, self.settings.max_new_tokens
        size = self.settings.batch_size // group_size
        rng = np.random.default_rng([self.seed, _PROMPTS, step])
        drawn = rng.choice(len(self.prompts), size, replace=size > len(self.prompts))
        prompts = [self.prompts[index] for index in drawn.repeat(group_size).tolist()]
        tokens = policy.tokenizer.encode_prompts(prompts, max_new_tokens)
        requests = generation.make_requests(
            tokens, max_new_tokens, self.seed, _DRAWS, step, temperature=temperature
        )
        answers = generation.sample(policy.model, policy.tokenizer, policy.forward_pass, requests)
        scores = self.reward(prompts, list(map(policy.tokenizer.decode_answer, tokens, answers)))
        metrics = scores | {"length": np.array(list(map(len, answers)))}
        return Rollout(
            [Example(x, [y]) for x, y in zip(tokens, answers, strict=True)],
            scores["reward"],
            {name: float(values.mean()) for name, values in metrics.items()},
        )

    def minibatches(self, step: int, count: int, *, group_size: int = 1) -> Iterator[list[int]]:
        """The answers' indices for each gradient step: `count` an epoch, of whole groups."""
        groups = np.arange(self.settings.batch_size).reshape(-1, group_size)
        rng = np.random.default_rng([self.seed, _ORDER, step])
        for _ in range(self.settings.epochs):
            for batch in np.array_split(rng.permutation(len(groups)), min(count, len(groups))):
                yield groups[batch].ravel().tolist()
