"""GRPO: PPO's clipped update, with the other answers to a prompt in place of a critic."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from keelrl.llm.model import losses
from keelrl.llm.model.loading import Model
from keelrl.llm.model.optimizer import Optimizer
from keelrl.llm.model.rollouts import Rollout, Rollouts
from keelrl.llm.model.tokenization import Example
from keelrl.llm.settings import GRPO


def answer_loss(
    method: GRPO,
    *,
    log_probs: Tensor,
    old: Tensor,
    reference: Tensor,
    advantage: Tensor,
    max_new_tokens: int,
) -> Tensor:
    """One answer's loss, from its tokens' log-probabilities under three policies: each [token].

    GRPO averages over the answer's tokens, so a wrong answer costs less per token if it is long.
    Dr. GRPO divides by a constant instead.
    """
    loss = losses.clipped_surrogate(
        log_ratio=log_probs - old, advantage=advantage, clip=method.clip
    )
    if method.beta:
        loss = loss + method.beta * losses.sampled_kl(log_probs=log_probs, reference=reference)
    return loss.mean() if method.loss == "grpo" else loss.sum() / max_new_tokens


class GRPOLearner:
    """Samples a group of answers to each prompt, and favours those that beat their group."""

    def __init__(self, rollouts: Rollouts, method: GRPO) -> None:
        self._rollouts = rollouts
        self._method = method
        self._policy = policy = rollouts.policy
        self._settings = settings = rollouts.settings
        self._distributed = policy.forward_pass.distributed
        assert settings.lr is not None
        self._optimizer = Optimizer(policy.weights, settings.lr, settings, self._distributed)

    def update(self, step: int, lr_scale: float) -> dict[str, float]:
        """Sample a rollout and learn from it. Returns the training metrics."""
        method = self._method
        rollout = self._rollouts.sample(
            step, group_size=method.group_size, temperature=method.temperature
        )
        return rollout.metrics | self.learn(rollout, step, lr_scale)

    def learn(self, rollout: Rollout, step: int, lr_scale: float) -> dict[str, float]:
        """Take the gradient steps of one rollout."""
        method, answers = self._method, rollout.answers
        rewards = torch.tensor(rollout.rewards).view(-1, method.group_size)
        by_group = losses.group_advantages(rewards, standardise=method.loss == "grpo")
        advantages = by_group.flatten().float().to(self._distributed.device)
        # Without a penalty, an answer with no advantage has no gradient, so it is not computed.
        needed = [index for index, x in enumerate(advantages.tolist()) if x or method.beta]
        batches = list(
            self._rollouts.minibatches(step, method.minibatches, group_size=method.group_size)
        )
        old = self._log_probs(self._policy.model, answers, needed) if len(batches) > 1 else {}
        reference = {}
        if method.beta:
            with self._policy.reference() as reference_model:
                reference = self._log_probs(reference_model, answers, needed)
        results = np.zeros((len(batches), 2))
        for row, batch in enumerate(batches):
            if indices := sorted(set(batch).intersection(needed)):
                loss = self._accumulate(answers, indices, advantages, old, reference, len(batch))
                results[row] = loss, self._optimizer.step(lr_scale)
        loss, gradient_norm = results.mean(0).tolist()
        equal_groups = float((by_group == 0).all(1).float().mean())
        return {"equal_groups": equal_groups, "loss": loss, "gradient_norm": gradient_norm}

    def state(self) -> dict[str, Tensor]:
        """The arrays that a checkpoint must hold."""
        return self._optimizer.state()

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """Load what `state` returned."""
        self._optimizer.restore(state)

    def _token_log_probs(self, model: Model, answers: list[Example]) -> tuple[Tensor, ...]:
        outputs = self._policy.forward_pass.token_outputs(model, answers)
        return outputs.log_probs(self._method.temperature).split(outputs.lengths)

    @torch.no_grad()
    def _log_probs(
        self, model: Model, answers: list[Example], needed: list[int]
    ) -> dict[int, Tensor]:
        """The tokens' log-probabilities, by the index of their answer."""
        computed = self._policy.forward_pass.map(
            lambda batch: [x.cpu() for x in self._token_log_probs(model, batch)],
            [answers[index] for index in needed],
        )
        device = self._distributed.device
        return {index: x.to(device) for index, x in zip(needed, computed, strict=True)}

    def _accumulate(
        self,
        answers: list[Example],
        needed: list[int],
        advantages: Tensor,
        old: Mapping[int, Tensor],
        reference: Mapping[int, Tensor],
        batch_size: int,
    ) -> float:
        """Add a minibatch's gradients, and return its loss. An empty `old` means π itself."""
        total = np.zeros(1, np.float32)
        micro_batches = self._policy.forward_pass.micro_batches(answers, needed)
        for indices in self._distributed.local_share(micro_batches):
            with self._policy.training() as model:
                log_probs = self._token_log_probs(model, [answers[index] for index in indices])
                per_answer = [
                    answer_loss(
                        self._method,
                        log_probs=x,
                        old=old.get(index, x.detach()),
                        reference=reference.get(index, x.detach()),
                        advantage=advantages[index],
                        max_new_tokens=self._settings.max_new_tokens,
                    )
                    for index, x in zip(indices, log_probs, strict=True)
                ]
                loss = torch.stack(per_answer).sum() / batch_size
                loss.backward()
            total += loss.item()
        return float(self._distributed.all_reduce_sum(total)[0])
