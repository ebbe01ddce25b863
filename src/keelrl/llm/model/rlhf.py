"""RLHF: PPO that maximises r − β·KL(π ‖ π_ref). An answer is an episode, and a token a step."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import layer_norm

from keelrl.llm.model import losses
from keelrl.llm.model.forward import TokenOutputs
from keelrl.llm.model.optimizer import Optimizer
from keelrl.llm.model.rollouts import Rollouts
from keelrl.llm.model.tokenization import Example
from keelrl.llm.settings import RLHF


class TokenTargets(NamedTuple):
    """What PPO's loss needs for one sampled answer. Each field is [token]."""

    log_probs: Tensor  # under the policy that sampled it
    advantages: Tensor
    returns: Tensor  # the critic's targets


class RLHFLearner:
    """Samples answers, scores them, and improves the policy with PPO.

    The critic is a linear layer on the policy's last hidden state, and sends no gradient into it.
    Rewards are standardised with `reference_rewards`, those of the reference model's answers.
    """

    def __init__(self, rollouts: Rollouts, method: RLHF, reference_rewards: np.ndarray) -> None:
        self._rollouts = rollouts
        self._method = method
        self._policy = policy = rollouts.policy
        settings = rollouts.settings
        assert settings.lr is not None
        self._distributed = distributed = policy.forward_pass.distributed
        self._reward_mean = float(reference_rewards.mean())
        self._reward_std = float(reference_rewards.std()) or 1.0
        width = policy.model.get_output_embeddings().weight.shape[1]
        # The critic's bias, followed by its weights.
        self._critic = torch.zeros(width + 1, device=distributed.device, requires_grad=True)
        self._policy_optimizer = Optimizer(policy.weights, settings.lr, settings, distributed)
        self._critic_optimizer = Optimizer(
            {"critic": self._critic}, method.value_lr, settings, distributed
        )

    def update(self, step: int, lr_scale: float) -> dict[str, float]:
        """Run one PPO iteration: a rollout, then minibatch steps. Returns the training metrics."""
        answers, rewards, means = self._rollouts.sample(step)
        targets, kl = self._compute_targets(answers, rewards)
        step_metrics = [
            self._gradient_step(answers, targets, batch, lr_scale)
            for batch in self._rollouts.minibatches(step, self._method.minibatches)
        ]
        value_loss, clip_fraction, gradient_norm = np.mean(step_metrics, 0)
        metrics = means | {
            "kl": kl,
            "value_loss": value_loss,
            "clip_fraction": clip_fraction,
            "gradient_norm": gradient_norm,
        }
        return {name: float(value) for name, value in metrics.items()}

    def state(self) -> dict[str, Tensor]:
        """The arrays that a checkpoint must hold."""
        return self._policy_optimizer.state() | self._critic_optimizer.state()

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """Load what `state` returned."""
        self._policy_optimizer.restore(state)
        self._critic_optimizer.restore(state)

    def _values(self, outputs: TokenOutputs) -> Tensor:
        """The critic's value before each token, in units of `_reward_std`: [token]."""
        features = layer_norm(outputs.hidden.detach().float(), outputs.hidden.shape[-1:])
        values = features @ self._critic[1:] / features.shape[-1] ** 0.5 + self._critic[0]
        return values[outputs.places]

    @torch.no_grad()
    def _compute_targets(
        self, answers: list[Example], rewards: np.ndarray
    ) -> tuple[list[TokenTargets], float]:
        """Compute each answer's returns, and its advantages normalised over the rollout.

        Also returns an estimate of the KL: log π − log π_ref of a whole answer, on average.
        """
        policy = self._policy
        forward_pass = policy.forward_pass

        def compute(batch: list[Example]) -> Iterable[Tensor]:
            with policy.reference() as reference_model:
                reference = forward_pass.token_outputs(reference_model, batch).log_probs()
            outputs = forward_pass.token_outputs(policy.model, batch)
            stacked = torch.stack([outputs.log_probs(), reference, self._values(outputs)]).cpu()
            return stacked.split(outputs.lengths, 1)

        by_answer = forward_pass.map(compute, answers)
        targets = []
        kl = 0.0
        for (log_probs, reference, values), reward in zip(by_answer, rewards, strict=True):
            # Every token pays the KL penalty, and the last one also earns the answer's reward.
            token_rewards = -self._method.beta * (log_probs - reference)
            token_rewards[-1] += reward - self._reward_mean
            advantages = losses.advantages(
                rewards=token_rewards / self._reward_std,
                values=values,
                gae_lambda=self._method.gae_lambda,
            )
            targets.append(TokenTargets(log_probs, advantages, advantages + values))
            kl += float((log_probs - reference).sum()) / len(rewards)
        all_advantages = torch.cat([x.advantages for x in targets])
        mean, std = all_advantages.mean(), all_advantages.std(correction=0) + 1e-8
        return [x._replace(advantages=(x.advantages - mean) / std) for x in targets], kl

    def _gradient_step(
        self, answers: list[Example], targets: list[TokenTargets], batch: list[int], lr_scale: float
    ) -> list[float]:
        """Update on one minibatch. Returns the value loss, clip fraction and gradient norm."""
        forward_pass = self._policy.forward_pass
        clip = self._method.clip
        totals = np.zeros(2, np.float32)
        tokens = sum(len(targets[index].returns) for index in batch)
        for indices in forward_pass.micro_batches(answers, self._distributed.local_share(batch)):
            fields = zip(*(targets[index] for index in indices), strict=True)
            old = TokenTargets(*(torch.cat(x).to(self._distributed.device) for x in fields))
            with self._policy.training() as model:
                outputs = forward_pass.token_outputs(model, [answers[index] for index in indices])
                log_ratio = outputs.log_probs() - old.log_probs
                policy_loss = losses.clipped_surrogate(
                    log_ratio=log_ratio, advantage=old.advantages, clip=clip
                )
                value_loss = 0.5 * (self._values(outputs) - old.returns) ** 2
                ((policy_loss + value_loss).sum() / tokens).backward()
            clipped = (log_ratio.exp() - 1).abs() > clip
            totals += value_loss.sum().item(), clipped.sum().item()
        gradient_norm = self._policy_optimizer.step(lr_scale)
        self._critic_optimizer.step(lr_scale)
        return [*self._distributed.all_reduce_sum(totals) / tokens, gradient_norm]
