"""The losses of the alignment methods, per example or token. `llm/settings.py` cites the papers.

An argument that describes pairs has the shape [..., 2]: the chosen answer (w), then the rejected
one (l). The loss then has the shape [...].
"""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid


def chosen_minus_rejected(values: Tensor) -> Tensor:
    return values[..., 0] - values[..., 1]


def bradley_terry(rewards: Tensor) -> Tensor:
    """The reward model's loss: −log σ(r_w − r_l)."""
    return -logsigmoid(chosen_minus_rejected(rewards))


def dpo(*, log_probs: Tensor, reference: Tensor, beta: float) -> Tensor:
    """DPO's loss: −log σ(β(Δ_w − Δ_l)), with Δ = log π − log π_ref summed over the answer."""
    return bradley_terry(beta * (log_probs - reference))


def simpo(*, mean_log_probs: Tensor, beta: float, margin: float) -> Tensor:
    """SimPO's loss: −log σ(β(mean log π_w − mean log π_l) − margin)."""
    return -logsigmoid(beta * chosen_minus_rejected(mean_log_probs) - margin)


def log_odds(log_probs: Tensor) -> Tensor:
    """log(p / (1 − p)), kept finite for an answer that is certain."""
    return log_probs - torch.log(-torch.expm1(log_probs.clamp(max=-1e-7)))


def odds_ratio(mean_log_probs: Tensor) -> Tensor:
    """ORPO's preference term: −log σ(log odds_w − log odds_l)."""
    return bradley_terry(log_odds(mean_log_probs))


def kto(*, log_ratio: Tensor, is_good: Tensor, kl: float, beta: float) -> Tensor:
    """KTO's unweighted loss: 1 − σ(β(Δ − z)) for a good answer, and 1 − σ(β(z − Δ)) for a bad one.

    `log_ratio` is Δ. `kl` is z, the estimate of KL(π ‖ π_ref) that Δ is measured from.
    """
    return 1 - torch.sigmoid(beta * torch.where(is_good, log_ratio - kl, kl - log_ratio))


def group_advantages(rewards: Tensor, *, standardise: bool) -> Tensor:
    """Each reward less its group's mean, and optionally over its standard deviation.

    The shape is [group, answer]. A group of equal rewards gets exactly 0.
    """
    shifted = rewards - rewards[:, :1]  # the mean of equal numbers can be off in its last bit
    centred = shifted - shifted.mean(1, keepdim=True)
    return centred / (shifted.std(1, keepdim=True) + 1e-4) if standardise else centred


def sampled_kl(*, log_probs: Tensor, reference: Tensor) -> Tensor:
    """GRPO's estimate of KL(π ‖ π_ref) from a sampled token: q − log q − 1, with q = π_ref / π."""
    return torch.expm1(reference - log_probs) - (reference - log_probs)


def clipped_surrogate(*, log_ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """PPO's policy loss per token: −min(ρA, clip(ρ, 1 ± ε)A), with ρ = exp(log_ratio)."""
    ratio = log_ratio.exp()
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)


def advantages(*, rewards: Tensor, values: Tensor, gae_lambda: float) -> Tensor:
    """Undiscounted GAE over one answer, which ends at its last token. All shapes are [token]."""
    errors = rewards + torch.cat([values[1:], values.new_zeros(1)]) - values
    running, backwards = 0.0, []
    for error in reversed(errors.tolist()):
        running = error + gae_lambda * running
        backwards.append(running)
    return errors.new_tensor(backwards[::-1])


def kl_divergence(*, logits: Tensor, reference_logits: Tensor) -> Tensor:
    """KL(π ‖ π_ref) from logits: [..., vocabulary] -> [...]."""
    log_probs, reference = logits.float().log_softmax(-1), reference_logits.float().log_softmax(-1)
    return (log_probs.exp() * (log_probs - reference)).nan_to_num().sum(-1).clamp(min=0)
