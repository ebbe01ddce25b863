import math

import pytest
import torch

from keelrl.llm.model import losses
from keelrl.llm.model.feedback_learner import LossInputs, example_loss, pair_loss
from keelrl.llm.model.grpo import answer_loss
from keelrl.llm.settings import DPO, GRPO, KTO, ORPO, SFT, Reward, SimPO


def test_dpo_and_its_gradient():
    delta = torch.tensor([[-1.0, -2], [-4, -6], [0, 0]], requires_grad=True)
    loss = losses.dpo(log_probs=delta - 7, reference=torch.full((3, 2), -7.0), beta=0.1)
    loss.sum().backward()
    assert loss.tolist() == pytest.approx([0.6444, 0.5981, math.log(2)], abs=1e-4)
    assert delta.grad[0].tolist() == pytest.approx([-0.0475, 0.0475], abs=1e-4)


def softplus(x):
    return math.log1p(math.exp(x))


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        (Reward(), softplus(-6)),
        (DPO(beta=0.5), softplus(-0.5 * 4)),
        (DPO(beta=0.5, likelihood=0.25), softplus(-0.5 * 4) + 0.25),
        (SimPO(beta=2, margin=0.5), softplus(-(2 * 1 - 0.5))),
        (ORPO(odds_weight=0.1), 1 + 0.1 * softplus(-math.log((math.e**2 - 1) / (math.e - 1)))),
    ],
)
def test_each_method_by_hand(method, expected):
    values, reference, lengths = torch.tensor([[[-2.0, -8]], [[-3, -5]], [[2, 4]]])
    assert pair_loss(method, values, reference, lengths)[0].item() == pytest.approx(expected)


def single_answers(values, reference, lengths, is_good, kl=0.0):
    columns = torch.tensor([values, reference, lengths])[..., None]
    return LossInputs(*columns, torch.tensor(is_good), sum(lengths) / len(lengths), kl)


def test_sft_gives_every_token_of_the_batch_the_same_weight():
    inputs = single_answers([-2.0, -18], [0, 0], [2, 6], [True, True])
    assert example_loss(SFT(), inputs)[0].mean().item() == pytest.approx(20 / 8)


def test_kto_and_its_gradient():
    # Δ = 3 and −1, z = 1, β = 0.5: the good answer is 1 ahead, and the bad ones −1 and 1.
    inputs = single_answers([-4.0, -4, -8], [-7, -7, -7], [1, 1, 1], [True, False, False], kl=1.0)
    inputs = inputs._replace(values=inputs.values.clone().requires_grad_())
    loss, _ = example_loss(KTO(beta=0.5, good_weight=2.0, bad_weight=1.0), inputs)
    loss.sum().backward()
    assert loss.tolist() == pytest.approx([2 * 0.26894, 0.73106, 0.26894], abs=1e-4)
    slope = 0.5 * 0.26894 * 0.73106
    assert inputs.values.grad[:, 0].tolist() == pytest.approx([-2 * slope, slope, slope], abs=1e-4)


def test_advantages_are_relative_to_the_group_and_exactly_0_for_equal_rewards():
    rewards = torch.tensor([[1, 0, 0, 0], [5, 5, 7, 7]], dtype=torch.float64)
    assert losses.group_advantages(rewards, standardise=False).tolist() == [
        [0.75, -0.25, -0.25, -0.25],
        [-1, -1, 1, 1],
    ]
    scaled = losses.group_advantages(rewards, standardise=True).flatten().tolist()
    assert scaled == pytest.approx([1.5, -0.5, -0.5, -0.5, -0.866, -0.866, 0.866, 0.866], abs=1e-3)
    equal = torch.full((1, 3), 0.1, dtype=torch.float64)
    assert losses.group_advantages(equal, standardise=True).tolist() == [[0, 0, 0]]


@pytest.mark.parametrize(("loss", "divisor"), [("grpo", 2), ("dr_grpo", 10)])
def test_grpo_by_hand(loss, divisor):
    # The ratios are 1.5, which is clipped to 1.2, and 0.5. π_ref / π is 2 and 1.
    policy, old, reference = torch.tensor([[0.3, 0.2], [0.2, 0.4], [0.6, 0.2]]).log()
    found = answer_loss(
        GRPO(loss=loss, beta=0.1),
        log_probs=policy,
        old=old,
        reference=reference,
        advantage=torch.tensor(2.0),
        max_new_tokens=10,
    )
    assert found.item() == pytest.approx((-2 * (1.2 + 0.5) + 0.1 * (1 - math.log(2))) / divisor)


def test_only_dr_grpo_pushes_as_hard_on_each_token_of_a_long_wrong_answer():
    def push(loss, length):
        log_probs = torch.zeros(length, requires_grad=True)
        same = dict.fromkeys(("old", "reference"), log_probs.detach())
        wrong = {"advantage": torch.tensor(-1.0), "max_new_tokens": 8}
        answer_loss(GRPO(loss=loss), log_probs=log_probs, **same, **wrong).backward()
        return log_probs.grad[0].item()

    assert [push("grpo", 2), push("grpo", 8)] == [1 / 2, 1 / 8]
    assert [push("dr_grpo", 2), push("dr_grpo", 8)] == [1 / 8, 1 / 8]


def test_odds_stay_finite_for_a_certain_answer():
    means = torch.tensor([[0.0, -80]], requires_grad=True)
    losses.odds_ratio(means).sum().backward()
    assert means.grad.isfinite().all()


def test_the_surrogate_is_flat_in_exactly_two_cases():
    log_ratio = torch.tensor([0.5, 1, 1.5, 0.5, 1, 1.5]).log().requires_grad_()
    advantage = torch.tensor([1.0, 1, 1, -1, -1, -1])
    losses.clipped_surrogate(log_ratio=log_ratio, advantage=advantage, clip=0.2).sum().backward()
    assert log_ratio.grad.tolist() == pytest.approx([-0.5, -1, 0, 0, 1, 1.5])


@pytest.mark.parametrize(("gae_lambda", "expected"), [(0, [2, -1, 2]), (1, [3, 1, 2])])
def test_advantages_at_both_ends_of_lambda(gae_lambda, expected):
    rewards, values = torch.tensor([[1.0, 0, 3], [1, 2, 1]])
    found = losses.advantages(rewards=rewards, values=values, gae_lambda=gae_lambda)
    assert found.tolist() == expected


def test_kl_is_from_the_policy_to_the_reference():
    own, reference = torch.tensor([[0.9, 0.1], [0.5, 0.5]]).log()
    found = losses.kl_divergence(logits=own + 3, reference_logits=reference)
    assert found.item() == pytest.approx(0.9 * math.log(1.8) + 0.1 * math.log(0.2))
