"""The methods of `keelrl align`, and the settings that they share."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal

from keelrl.common.settings import setting, values_of
from keelrl.errors import InputError, unknown_name
from keelrl.llm.data.feedback import Kind

_THRESHOLD = "In a file of scores, the lowest that is good; none chooses it"

# `keelrl list` shows the first line of each method's docstring. The reference model is the model
# before fine-tuning.


class MethodDefaults:
    """What a method learns from, and the defaults that it changes in `AlignSettings`."""

    learns_from: ClassVar[Kind] = "pairs"
    shared_defaults: ClassVar[dict[str, object]] = {}
    lora_lr: ClassVar[float] = 1e-4
    full_lr: ClassVar[float] = 5e-6


class OnlineDefaults(MethodDefaults):
    """The defaults of the methods that learn from the model's own answers."""

    learns_from: ClassVar[Kind] = "prompts"
    shared_defaults: ClassVar[dict[str, object]] = {
        "batch_size": 32,
        "most_test": 200,
        "most_selection": 64,
    }
    lora_lr: ClassVar[float] = 5e-4  # higher, as they take few steps


@dataclass(frozen=True)
class DPO(MethodDefaults):
    """Direct preference optimisation: learns from pairs, staying near the original model.

    Rafailov et al. (2023), "Direct Preference Optimization: Your Language Model is Secretly a
    Reward Model".

    Departures from the paper:
    - The reference is the model as given. There is no supervised fine-tuning stage before it.
    - `likelihood` can add a supervised loss on the chosen answer. It is off by default.
    - By default, LoRA adapters are trained and not the whole model.
    """

    beta: float = setting(0.1, "β: higher keeps the model nearer the reference model", gt=0)
    likelihood: float = setting(0.0, "Weight of the chosen answer's mean −log π", ge=0)


@dataclass(frozen=True)
class SimPO(MethodDefaults):
    """Simple preference optimisation: learns from pairs per token, with no reference model.

    Meng, Xia and Chen (2024), "SimPO: Simple Preference Optimization with a Reference-Free Reward".
    An answer's reward is its mean log-probability per token, so length alone gains nothing.
    `margin` is the paper's γ.

    Departures from the paper:
    - `likelihood` can add a supervised loss on the chosen answer. It is off by default.
    - By default, LoRA adapters are trained and not the whole model.
    """

    beta: float = setting(2.0, "β: scales the difference in mean log π per token", gt=0)
    margin: float = setting(0.5, "γ: the margin by which the chosen answer should win", ge=0)
    likelihood: float = setting(0.0, "Weight of the chosen answer's mean −log π", ge=0)


@dataclass(frozen=True)
class ORPO(MethodDefaults):
    """Odds-ratio preference optimisation: supervised fine-tuning plus a preference term.

    Hong, Lee and Thorne (2024), "ORPO: Monolithic Preference Optimization without Reference Model".
    `odds_weight` is the paper's λ.

    Departures from the paper:
    - The supervised loss is averaged within each chosen answer, and leaves out the prompt.
    - By default, LoRA adapters are trained and not the whole model.
    """

    odds_weight: float = setting(0.1, "λ, the weight of the odds-ratio term", ge=0)


@dataclass(frozen=True)
class Reward(MethodDefaults):
    """Reward model: learns from pairs to score answers, for rlhf or as a judge.

    Stiennon et al. (2020), "Learning to summarize from human feedback". The loss is that of the
    Bradley-Terry model.

    Departures from the paper:
    - The scoring head starts at zero and not at random.
    - Scores are not shifted to a mean of zero after training. RLHF centres them itself.
    - By default, LoRA adapters and the head are trained and not the whole model.
    """


@dataclass(frozen=True)
class SFT(MethodDefaults):
    """Supervised fine-tuning: imitates good answers, or the assistant's turns of conversations.

    The loss is the mean of −log π over a batch's answer tokens, as in Ouyang et al. (2022),
    "Training language models to follow instructions with human feedback".
    """

    learns_from: ClassVar[Kind] = "demonstrations"
    lora_lr: ClassVar[float] = 5e-4
    full_lr: ClassVar[float] = 2e-5

    threshold: float | None = setting(None, _THRESHOLD)


@dataclass(frozen=True)
class KTO(MethodDefaults):
    """Kahneman-Tversky optimisation: learns from single answers that are labelled good or bad.

    Ethayarajh et al. (2024), "KTO: Model Alignment as Prospect Theoretic Optimization".
    `good_weight` and `bad_weight` are the paper's λ_D and λ_U.

    Departures from the paper:
    - By default, the rarer label is weighted up until both labels count the same.
    - By default, LoRA adapters are trained and not the whole model.
    """

    learns_from: ClassVar[Kind] = "labelled"
    lora_lr: ClassVar[float] = 3e-4

    beta: float = setting(0.1, "β: higher keeps the model nearer the reference model", gt=0)
    good_weight: float | None = setting(
        None, "Weight of a good answer's loss; none balances the labels", gt=0
    )
    bad_weight: float | None = setting(
        None, "Weight of a bad answer's loss; none balances the labels", gt=0
    )
    threshold: float | None = setting(None, _THRESHOLD)


@dataclass(frozen=True)
class RLHF(OnlineDefaults):
    """RL from human feedback: PPO on sampled answers, with a reward and a KL penalty.

    Ziegler et al. (2019), "Fine-Tuning Language Models from Human Preferences".

    Departures from the paper:
    - β is fixed. The paper can also adapt it to reach a target KL.
    - The critic is a linear layer on the policy's last hidden state, with a separate learning rate.
      Its gradient does not reach the policy.
    - The reward may be any function, or the minimum of several rewards.
    - By default, LoRA adapters are trained and not the whole model.
    """

    default_steps: ClassVar[int] = 40

    beta: float = setting(0.5, "β: the reward that one nat of KL costs", ge=0)
    clip: float = setting(0.2, "PPO's ε: clips the probability ratio to 1 ± this", gt=0)
    gae_lambda: float = setting(0.95, "GAE's λ: 0 trusts the critic, 1 the returns", ge=0, le=1)
    minibatches: int = setting(2, "Gradient steps in each pass over a rollout", ge=1, le=1000)
    value_lr: float = setting(1e-2, "The critic's learning rate", ge=0)
    reward_weights: tuple[float, ...] | None = setting(
        None, "One for each reward, to add them up; none takes the lowest reward"
    )


@dataclass(frozen=True)
class GRPO(OnlineDefaults):
    """Group relative policy optimisation: learns from a reward that checks each answer.

    Shao et al. (2024), "DeepSeekMath: Pushing the Limits of Mathematical Reasoning in Open Language
    Models". `loss="dr_grpo"` is from Liu et al. (2025), "Understanding R1-Zero-Like Training: A
    Critical Perspective".

    Departures from the first paper:
    - There is no KL penalty by default, as in the second.
    - By default, LoRA adapters are trained and not the whole model.
    """

    default_steps: ClassVar[int] = 50

    group_size: int = setting(8, "Answers to sample for each prompt", ge=2, le=1024)
    loss: Literal["grpo", "dr_grpo"] = setting(
        "grpo", "dr_grpo divides by neither an answer's length nor its group's spread"
    )
    beta: float = setting(0.0, "β: the weight of the KL penalty on each token", ge=0)
    clip: float = setting(0.2, "PPO's ε: clips the probability ratio to 1 ± this", gt=0)
    minibatches: int = setting(1, "Gradient steps in each pass over a rollout", ge=1, le=1000)
    temperature: float = setting(1.0, "Sampling temperature in training", ge=0.01, le=5)
    reward_weights: tuple[float, ...] | None = setting(
        None, "One for each reward, to add them up; none is 1 for each"
    )


PairMethod = DPO | SimPO | ORPO | Reward  # those that learn from preference pairs
OfflineMethod = PairMethod | SFT | KTO  # those that learn from the file's answers
OnlineMethod = RLHF | GRPO  # those that learn from the model's own answers
Method = OfflineMethod | OnlineMethod
METHODS: dict[str, type[Method]] = {
    "sft": SFT,
    "dpo": DPO,
    "simpo": SimPO,
    "orpo": ORPO,
    "kto": KTO,
    "reward": Reward,
    "rlhf": RLHF,
    "grpo": GRPO,
}
DEFAULT_METHODS: dict[Kind, str] = {
    "pairs": "dpo",
    "labelled": "kto",
    "demonstrations": "sft",
    "prompts": "grpo",
}


@dataclass(frozen=True)
class ModelSettings:
    """How a model is loaded, prompted and scored."""

    max_length: int | None = setting(
        None, "Most tokens in a prompt and answer; none is 1,024, or the model's most", ge=8
    )
    max_new_tokens: int = setting(64, "Most tokens in a generated answer", ge=1, le=100_000)
    template: Literal["auto", "chat", "none"] = setting("auto", "Use the model's chat template")
    transcripts: Literal["chat", "text"] = setting(
        "chat", "Put a Human:/Assistant: transcript through the chat template, or keep its text"
    )
    separator: str | None = setting(
        None, "Text between a plain prompt and its answer; none adds a space if needed"
    )
    reward_label: str | None = setting(
        None, "The classifier's label to reward; none is the positive one"
    )
    reward_sees: Literal["both", "answer"] = setting("both", "What a reward model is shown")
    precision: Literal["auto", "bf16", "fp32"] = setting(
        "auto", "auto: bf16 if the hardware has it"
    )
    device: Literal["auto", "cpu"] = setting("auto", "auto: an accelerator, if there is one")
    threads: int | None = setting(None, "Compute threads; none is one per core", ge=1, le=1024)


@dataclass(frozen=True)
class AlignSettings(ModelSettings):
    """The settings that all methods of `keelrl align` share."""

    lr: float | None = setting(
        None, "Learning rate; none is the method's own, which is lower without LoRA", ge=0
    )
    anneal_lr: bool = setting(True, "Lower the learning rate to 0 over the budget")
    warmup: float = setting(
        0.1, "Share of the budget over which the learning rate rises", ge=0, le=1
    )
    epochs: int = setting(1, "Passes over the file without --steps, or over a rollout", ge=1)
    batch_size: int = setting(8, "Pairs or answers per update, over all devices", ge=1, le=10**6)
    micro_batch: int | None = setting(
        None, "Pairs or answers per forward pass; none chooses by their number of tokens", ge=1
    )
    max_grad_norm: float | None = setting(1.0, "Clip the gradient's norm to this", gt=0)
    lora: bool = setting(True, "Train small LoRA adapters, not every weight")
    lora_rank: int = setting(8, "The adapters' rank", ge=1, le=4096)
    lora_alpha: float = setting(16.0, "The adapters are scaled by this over the rank", gt=0)
    gradient_checkpointing: bool = setting(False, "Save memory by computing each layer twice")
    share_prompts: bool = setting(True, "Compute a prefix that texts share only once")
    check_memory: bool = setting(True, "Refuse a run that is estimated not to fit")
    selection_share: float = setting(
        0.1, "Share of the file for evaluations during training", gt=0, le=0.4
    )
    test_share: float = setting(0.2, "Share of the file for the final evaluation", gt=0, le=0.5)
    most_selection: int = setting(128, "Most rows in the selection set", ge=1)
    most_test: int = setting(1000, "Most rows in the test set", ge=1)
    most_training: int | None = setting(None, "Most rows in the training set", ge=1)
    evaluations: int = setting(5, "Evaluations over the budget", ge=1, le=10_000)
    generations: int = setting(
        32, "Answers to sample in an evaluation; rlhf and grpo answer every prompt", ge=0, le=10**5
    )
    checkpoint_seconds: float = setting(120.0, "Time between checkpoints; 0: every update", ge=0)
    diagnose: bool = setting(True, "After training, call the doctor")
    report: bool = setting(True, "After training, write report.html")


@dataclass(frozen=True)
class PairsSettings(ModelSettings):
    """Samples answers to prompts, and has a judge compare them."""

    candidates: int = setting(4, "Answers to sample for each prompt", ge=2, le=64)
    comparisons: int = setting(2, "Most pairs of answers to judge for each prompt", ge=1, le=2016)
    temperature: float = setting(
        0.9, "Sampling temperature; a prompt's answers use 0.75 to 1.25 times this", gt=0, le=5
    )


# What other libraries call our settings, so that an error can give the right name.
_OTHER_NAMES = {
    "learning_rate": "lr",
    "gradient_accumulation": "micro_batch",
    "gradient_accumulation_steps": "micro_batch",
    "bf16": "precision",
    "dtype": "precision",
    "kl": "beta",
    "kl_coef": "beta",
    "kl_penalty": "beta",
    "gamma": "margin",
    "lambda": "odds_weight",
    "rank": "lora_rank",
    "lora_r": "lora_rank",
    "num_generations": "group_size",
    "loss_type": "loss",
    "max_completion_length": "max_new_tokens",
    "num_train_epochs": "epochs",
    "num_iterations": "epochs",
    "epsilon": "clip",
    "desirable_weight": "good_weight",
    "undesirable_weight": "bad_weight",
}


def method_named(algo: object) -> str:
    """The key in `METHODS` for the user's `--algo`. Raises InputError if there is none."""
    if (name := str(algo).lower()) not in METHODS:
        if name in ("ppo", "rloo", "dapo"):
            raise InputError(f"There is no {name} here. For a reward, use rlhf or grpo.")
        if name.replace("-", "_") in ("dr_grpo", "drgrpo"):
            raise InputError("Dr. GRPO is a loss of grpo. Use --algo grpo --set loss=dr_grpo.")
        raise unknown_name("method", str(algo), METHODS)
    return name


def require_known(
    given: Mapping[str, object], owner: str, *settings: Method | ModelSettings
) -> None:
    """Refuse any name in `given` that none of `settings` has. `owner` is a method, or "pairs"."""
    known = [name for group in settings for name in values_of(group)]
    for name in given:
        if name in ("steps", "seeds", "seed", "algo", "reward", "judge"):
            raise InputError(f"{name} is an option, not a setting. Use --{name}.")
        if _OTHER_NAMES.get(name) in known:
            raise InputError(f"Unknown {owner} setting {name!r}. Use {_OTHER_NAMES[name]!r}.")
        if name not in known:
            hint = f"`keelrl list {owner}` shows them all."
            raise unknown_name(f"{owner} setting", name, known, hint)
