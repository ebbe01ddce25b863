"""Learning from a file's answers: SFT, KTO, DPO, SimPO, ORPO, and reward models."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from keelrl.llm.model import losses
from keelrl.llm.model.metrics import all_answer_values, answer_lengths, answer_values
from keelrl.llm.model.optimizer import Batches, Optimizer
from keelrl.llm.model.policy_model import PolicyModel
from keelrl.llm.model.tokenization import Example
from keelrl.llm.settings import (
    DPO,
    KTO,
    ORPO,
    SFT,
    AlignSettings,
    OfflineMethod,
    PairMethod,
    SimPO,
)


class LossInputs(NamedTuple):
    """What a loss may use of some examples, and of the whole batch that they belong to."""

    values: Tensor  # [example, answer]: the policy's `answer_values`
    reference: Tensor  # [example, answer]: the reference model's
    lengths: Tensor  # [example, answer]
    is_good: Tensor  # [example]
    batch_length: float  # the batch's mean length of an answer
    batch_kl: float  # KTO's estimate of KL(π ‖ π_ref)


def example_loss(method: OfflineMethod, x: LossInputs) -> tuple[Tensor, Tensor]:
    """Compute each example's loss and margin, both [example]. The batch's loss is the mean."""
    match method:
        case SFT():  # so that every token of the batch has the same weight
            return -x.values[:, 0] / x.batch_length, torch.zeros_like(x.values[:, 0])
        case KTO(beta=beta, good_weight=good, bad_weight=bad):
            change = (x.values - x.reference)[:, 0]
            loss = losses.kto(log_ratio=change, is_good=x.is_good, kl=x.batch_kl, beta=beta)
            weight = torch.where(x.is_good, good or 1.0, bad or 1.0)
            return weight * loss, beta * torch.where(x.is_good, change, -change)
    return pair_loss(method, x.values, x.reference, x.lengths)


def pair_loss(
    method: PairMethod, values: Tensor, reference: Tensor, lengths: Tensor
) -> tuple[Tensor, Tensor]:
    """Compute each pair's loss and margin, both [pair], from arguments of shape [pair, 2].

    `values` and `reference` are `answer_values` of the policy and of the reference model. The
    margin is the chosen answer's reward minus the rejected one's, as the method defines reward.
    """
    means = values / lengths
    match method:
        case DPO(beta=beta, likelihood=weight):
            loss = losses.dpo(log_probs=values, reference=reference, beta=beta)
            loss = loss - weight * means[:, 0]
            return loss, beta * losses.chosen_minus_rejected(values - reference)
        case SimPO(beta=beta, margin=margin, likelihood=weight):
            loss = losses.simpo(mean_log_probs=means, beta=beta, margin=margin)
            return loss - weight * means[:, 0], beta * losses.chosen_minus_rejected(means)
        case ORPO(odds_weight=weight):
            loss = weight * losses.odds_ratio(means) - means[:, 0]
            return loss, losses.chosen_minus_rejected(losses.log_odds(means))
    return losses.bradley_terry(values), losses.chosen_minus_rejected(values)


class FeedbackLearner:
    """Trains a model on batches of a file's examples, with any method's `example_loss`."""

    def __init__(
        self,
        policy: PolicyModel,
        method: OfflineMethod,
        settings: AlignSettings,
        examples: Sequence[Example],
        is_good: np.ndarray,
        seed: int,
    ) -> None:
        assert settings.lr is not None
        self._policy = policy
        self._method = method
        self._examples = examples
        self._is_good = is_good
        self._lengths = answer_lengths(examples)
        self._distributed = policy.forward_pass.distributed
        self._optimizer = Optimizer(policy.weights, settings.lr, settings, self._distributed)
        self._batches = Batches([x.tokens for x in examples], settings.batch_size, seed)
        # The reference's log-probabilities, NaN until an example first comes up. DPO's are computed
        # in the same micro-batch as the policy's, so that the first loss is exactly log 2.
        self._reference = np.full_like(
            self._lengths, np.nan if isinstance(method, DPO | KTO) else 0
        )

    def update(self, step: int, lr_scale: float) -> dict[str, float]:
        """Take one gradient step on the batch for `step`. Returns the training metrics."""
        return self.learn(self._batches.at(step), lr_scale)

    def learn(self, batch: list[int], lr_scale: float) -> dict[str, float]:
        """Take one gradient step on the examples at these indices."""
        kl = self._estimate_kl(batch) if isinstance(self._method, KTO) else 0.0
        batch = sorted(batch, key=lambda index: self._examples[index].tokens)
        rows = {index: row for row, index in enumerate(batch)}
        # Each process fills in the rows of its share, so the sum over processes has them all.
        results = np.zeros((len(batch), 2 + 2 * self._lengths.shape[1]), np.float32)
        local = self._distributed.local_share(batch)
        for indices in self._policy.forward_pass.micro_batches(self._examples, local):
            results[[rows[index] for index in indices]] = self._accumulate(indices, batch, kl)
        results = self._distributed.all_reduce_sum(results)
        loss, margin = results[:, :2].T
        values, self._reference[batch] = np.hsplit(results[:, 2:], 2)
        metrics = {"loss": loss.mean()}
        if isinstance(self._method, KTO):
            metrics |= {"margin": margin.mean(), "batch_kl": kl}
        elif isinstance(self._method, PairMethod):
            metrics["margin"] = margin.mean()
            metrics["accuracy"] = (np.sign(margin).mean() + 1) / 2
            count = len(batch) if self._policy.is_reward_model else self._lengths[batch].sum(0)
            metrics["chosen"], metrics["rejected"] = values.sum(0) / count
        metrics["gradient_norm"] = self._optimizer.step(lr_scale)
        return {name: float(value) for name, value in metrics.items()}

    def state(self) -> dict[str, Tensor]:
        """The arrays that a checkpoint must hold."""
        return self._optimizer.state() | {"reference": torch.from_numpy(self._reference)}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """Load what `state` returned."""
        self._optimizer.restore(state)
        self._reference[:] = state["reference"].numpy()

    def _estimate_kl(self, batch: list[int]) -> float:
        """KTO's z: the mean Δ, or 0 if that is less, when each prompt gets its neighbour's answer.

        The reference reads any new examples in the same pass, since they have the same prompts.
        """
        policy = self._policy
        examples = [self._examples[index] for index in batch]
        if len(examples) == 1:
            return 0.0
        mismatched = [
            policy.tokenizer.cut(examples[row - 1]._replace(prompt=x.prompt))
            for row, x in enumerate(examples)
        ]
        new = [index for index in batch if np.isnan(self._reference[index, 0])]
        with policy.reference() as reference_model:
            both = mismatched + [self._examples[index] for index in new]
            reference = all_answer_values(policy, reference_model, both)
        self._reference[new] = reference[len(batch) :]
        change = all_answer_values(policy, policy.model, mismatched) - reference[: len(batch)]
        return max(float(change.mean()), 0.0)

    def _accumulate(self, indices: list[int], batch: list[int], kl: float) -> np.ndarray:
        """Add the gradients of one micro-batch of `batch`.

        Returns a row for each example: the loss, the margin, the policy's values, the reference's.
        """
        policy, device = self._policy, self._distributed.device
        examples = [self._examples[index] for index in indices]
        reference, lengths, is_good = (
            torch.tensor(x[indices], device=device)
            for x in (self._reference, self._lengths, self._is_good)
        )
        if reference.isnan().any():
            with policy.reference() as reference_model:
                reference = answer_values(policy, reference_model, examples)
        with policy.training() as model:
            values = answer_values(policy, model, examples)
            batch_length = float(self._lengths[batch].mean())
            inputs = LossInputs(values, reference, lengths, is_good, batch_length, kl)
            loss, margin = example_loss(self._method, inputs)
            (loss.sum() / len(batch)).backward()
        return torch.column_stack([loss, margin, values, reference]).detach().cpu().numpy()
