"""Compares the fine-tuned model with the reference model, on a held-out part of the file."""

from dataclasses import dataclass

import numpy as np

from keelrl.analysis.stats.intervals import mean_of, share_of
from keelrl.common.formatting import rough
from keelrl.common.result_types import FinalEvaluation, Measurement
from keelrl.common.storage.align_config import REWARD_PART
from keelrl.llm.data import text_metrics
from keelrl.llm.data.pairs import plain
from keelrl.llm.model.datasets import Dataset
from keelrl.llm.model.feedback_metrics import (
    Measurements,
    accuracy_by_length,
    correct_pairs,
    groups_of,
    measure_rows,
)
from keelrl.llm.model.loading import Model
from keelrl.llm.model.metrics import (
    SampledAnswers,
    all_answer_values,
    answer_lengths,
    kl_per_answer,
    sample_answers,
)
from keelrl.llm.model.policy_model import PolicyModel
from keelrl.llm.model.scorers import Scorers
from keelrl.llm.settings import GRPO, Method, OfflineMethod, PairMethod

NEVER_NEGATIVE = ("kl", "kl_per_token", "length", "repetition")


@dataclass(frozen=True)
class ModelOutputs:
    """One model's outputs on a `Dataset`."""

    rows: np.ndarray  # [row, answer]: log-probabilities, or a reward model's scores
    answers: SampledAnswers | None
    passages: np.ndarray  # [passage, 1]: log-probabilities


class AlignEvaluator:
    """Evaluates a policy on one `Dataset`, as often as needed. The reference runs only once.

    `shown` is the number of answers to keep for the report.
    """

    def __init__(
        self,
        policy: PolicyModel,
        method: Method,
        dataset: Dataset,
        scorers: Scorers,
        *,
        max_new_tokens: int,
        shown: int = 0,
    ) -> None:
        self._policy = policy
        self._method = method
        self._dataset = dataset
        self._scorers = scorers
        self._max_new_tokens = max_new_tokens
        self._shown = shown
        # Much of what GRPO gains on sampled answers, the untuned model gains by not sampling.
        self._is_greedy = isinstance(method, GRPO)
        if policy.is_reward_model:
            self.reference = ModelOutputs(np.zeros((len(dataset.rows), 2)), None, np.empty(0))
        else:
            with policy.reference() as reference_model:
                self.reference = self._run_model(reference_model)

    def evaluate_reference(self) -> Measurements:
        """The metrics of the model before fine-tuning."""
        return self._measure(self.reference, kl=np.zeros(len(self._dataset.prompts)))

    def evaluate_policy(self) -> Measurements:
        """The metrics of the model as it is now."""
        return self._measure_policy(self._run_model(self._policy.model))

    def evaluate_final(self) -> FinalEvaluation:
        """The metrics before and after, with breakdowns of the accuracy and sample answers."""
        method, dataset = self._method, self._dataset
        before = self.evaluate_reference()
        outputs = self._run_model(self._policy.model)
        after = self._measure_policy(outputs)
        change = outputs.rows - self.reference.rows
        by_length: Measurements = {}
        if isinstance(method, OfflineMethod):
            by_length = accuracy_by_length(method, dataset.rows, dataset.examples, change)
        if isinstance(method, PairMethod):
            after["accuracy_unformatted"] = self._accuracy_unformatted(method, change)
        shown = (x.answers.shown if x.answers else [] for x in (self.reference, outputs))
        generations = [
            {"prompt": plain(prompt.text), "before": old, "after": new}
            for prompt, old, new in zip(dataset.prompts, *shown, strict=False)
        ]
        if self._is_greedy and outputs.answers and self.reference.answers:
            old, new = (x.values["reward"] for x in (self.reference.answers, outputs.answers))
            for index, generation in enumerate(generations):
                generation["before_reward"] = rough(old[index])
                generation["after_reward"] = rough(new[index])
                cells = dataset.prompts[index].columns.items()
                generation["columns"] = "; ".join(f"{name}: {x!s:.200}" for name, x in cells)
        return FinalEvaluation(
            before=before, after=after, by_length=by_length, generations=generations
        )

    def _run_model(self, model: Model) -> ModelOutputs:
        policy, dataset = self._policy, self._dataset
        answers = None
        if prompts := dataset.prompts:
            answers = sample_answers(
                policy,
                model,
                prompts,
                self._max_new_tokens,
                greedy=self._is_greedy,
                shown=self._shown,
            )
            answers.values |= self._scorers(prompts, answers.texts)
        rows = all_answer_values(policy, model, dataset.examples)
        passages = all_answer_values(policy, model, dataset.passages)
        return ModelOutputs(rows, answers, passages)

    def _measure_policy(self, outputs: ModelOutputs) -> Measurements:
        sampled = outputs.answers.examples if outputs.answers else []
        return self._measure(outputs, kl=kl_per_answer(self._policy, sampled))

    def _measure(self, outputs: ModelOutputs, kl: np.ndarray) -> Measurements:
        dataset = self._dataset
        metrics: Measurements = {}
        if isinstance(self._method, OfflineMethod):
            metrics |= measure_rows(
                self._method, dataset.rows, dataset.examples, outputs.rows, self.reference.rows
            )
        if outputs.answers and self.reference.answers:
            metrics |= _measure_answers(outputs.answers, self.reference.answers, kl)
            if not self._is_greedy:  # right answers may well be alike
                variety = text_metrics.variety(outputs.answers.texts)
                metrics["variety"] = {"value": variety, "ci95": None, "count": len(kl)}
        if passages := dataset.passages:
            tokens = answer_lengths(passages).sum()
            cross_entropy = min(-outputs.passages.sum() / tokens, 200.0)  # so exp stays finite
            perplexity = float(np.exp(cross_entropy))
            metrics["perplexity"] = {"value": perplexity, "ci95": None, "count": int(tokens)}
        return metrics

    def _accuracy_unformatted(self, method: PairMethod, change: np.ndarray) -> Measurement:
        """The accuracy with formatting stripped. Answers that become equal count as a tie."""
        policy, pairs = self._policy, self._dataset.rows
        correct = correct_pairs(method, self._dataset.examples, change)
        answers = [tuple(map(plain, pair.answers)) for pair in pairs]
        stripped = [tuple(map(text_metrics.without_formatting, both)) for both in answers]
        if changed := [index for index, both in enumerate(stripped) if both != answers[index]]:
            examples = policy.tokenizer.encode_examples(
                [pairs[index].prompt for index in changed],
                [stripped[index] for index in changed],
                keep_template_end=policy.is_reward_model,
            )
            change = all_answer_values(policy, policy.model, examples)
            if not policy.is_reward_model:
                with policy.reference() as reference_model:
                    change -= all_answer_values(policy, reference_model, examples)
            correct[changed] = correct_pairs(method, examples, change)
        return share_of(np.where([a == b for a, b in stripped], 0.5, correct), groups_of(pairs))


def _measure_answers(
    answers: SampledAnswers, reference: SampledAnswers, kl: np.ndarray
) -> Measurements:
    """Average the sampled answers' metrics, and their gains over the reference's answers."""
    values = answers.values | {"kl": kl, "kl_per_token": kl / answers.values["length"]}
    scores = [x for x in values if x in ("reward", "judge") or x.startswith(REWARD_PART)]
    for name in (*scores, "length"):
        values[f"{name}_gain"] = values[name] - reference.values[name]
    metrics = {name: mean_of(per_answer) for name, per_answer in values.items()}
    for name in (*scores, "unfinished"):
        if np.isin([values[name], reference.values[name]], (0, 1)).all():  # a share
            metrics[name] = share_of(values[name])
    for name in NEVER_NEGATIVE:
        if interval := metrics[name]["ci95"]:
            metrics[name]["ci95"] = [max(end, 0.0) for end in interval]
    return metrics
