"""Judges of two answers: a model with a rubric, a reward model, or the user's function."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM

from keelrl.errors import InputError
from keelrl.llm.data.pairs import Prompt, plain
from keelrl.llm.model.distributed import Distributed
from keelrl.llm.model.loading import ModelSource, find_model, require_causal_lm
from keelrl.llm.model.scorers import ModelScorer, Scorer, make_scorer
from keelrl.llm.model.tokenization import ChatTokenizer
from keelrl.llm.request import ScorerSpec
from keelrl.llm.score_functions import accepts_arguments, call_user_function
from keelrl.llm.settings import ModelSettings

RUBRIC = "The better answer is correct, does what was asked, and is clear. Length is no merit."
QUESTION = """Judge two answers to one request, by this rubric: {rubric}

Request: {prompt}

Answer A: {first}

Answer B: {second}

Which answer is better by the rubric? Reply with one letter, A or B."""


class AnswerPair(NamedTuple):
    """Two answers to one prompt, in the order in which a judge sees them."""

    prompt: Prompt
    first: str
    second: str

    def swapped(self) -> "AnswerPair":
        return AnswerPair(self.prompt, self.second, self.first)


# For each pair, 1 if the first answer wins, −1 if the second does, and 0 for no verdict.
Judge = Callable[[Sequence[AnswerPair]], list[int]]


def make_judge(
    given: ScorerSpec, rubric: str | None, settings: ModelSettings, distributed: Distributed
) -> Judge:
    """Make a judge from a model's name, or from a function of one answer or of two."""
    if isinstance(given, str):
        source = find_model(given)
        if not source.is_classifier:
            return RubricJudge(source, rubric or RUBRIC, settings, distributed)
        _refuse_rubric(rubric)
        return _by_score(ModelScorer(source, settings, distributed))
    _refuse_rubric(rubric)
    if accepts_arguments(given, 2):
        return _by_score(make_scorer(given, settings, distributed))
    if not accepts_arguments(given, 3):
        raise InputError("A judge must take (prompt, answer), or (prompt, first, second).")
    return lambda pairs: [_verdict_of(given, pair) for pair in pairs]


def _refuse_rubric(rubric: str | None) -> None:
    if rubric:
        raise InputError("--rubric is for a judge that is a language model. Drop it.")


def _by_score(score: Scorer) -> Judge:
    """A judge that prefers the answer with the higher score. It scores each answer once."""

    def judge(pairs: Sequence[AnswerPair]) -> list[int]:
        answers = list(dict.fromkeys((x.prompt, text) for x in pairs for text in x[1:]))
        scores = dict(zip(answers, score(*zip(*answers, strict=True)), strict=True))
        differences = [scores[x.prompt, x.first] - scores[x.prompt, x.second] for x in pairs]
        return [int(difference > 0) - int(difference < 0) for difference in differences]

    return judge


def _verdict_of(function: Callable[..., object], pair: AnswerPair) -> int:
    verdict = call_user_function(function, plain(pair.prompt.text), pair.first, pair.second)
    sides = {"a": 1, "b": -1, "tie": 0, "none": 0}
    if (word := str(verdict).strip().lower()) not in sides:
        raise InputError(f'The judge gave {verdict!r:.60}. It must give "A", "B" or None.')
    return sides[word]


class RubricJudge:
    """An LLM judge. Its verdict is whichever of "A" and "B" is the likelier next token."""

    def __init__(
        self, source: ModelSource, rubric: str, settings: ModelSettings, distributed: Distributed
    ) -> None:
        self._is_seq2seq = source.config.is_encoder_decoder
        if not self._is_seq2seq:
            require_causal_lm(source)
        kind = AutoModelForSeq2SeqLM if self._is_seq2seq else AutoModelForCausalLM
        self._model = source.load(kind, distributed.dtype).to(distributed.device)
        self._distributed = distributed
        self._tokenizer = ChatTokenizer(
            source.tokenizer, replace(settings, template="auto"), source.max_positions
        )
        self._rubric = rubric
        self._letters = [
            sorted({ids[-1] for ids in self._tokenizer.encode([letter, f" {letter}"])})
            for letter in "AB"
        ]

    def __call__(self, pairs: Sequence[AnswerPair]) -> list[int]:
        return list(map(self._verdict, pairs))

    @torch.no_grad()
    def _verdict(self, pair: AnswerPair) -> int:
        tokenizer = self._tokenizer
        device = self._distributed.device
        answers = {"first": pair.first.strip(), "second": pair.second.strip()}
        question = QUESTION.format(rubric=self._rubric, prompt=plain(pair.prompt.text), **answers)
        if self._is_seq2seq:
            ids = tokenizer.hf_tokenizer(question, verbose=False)["input_ids"]
            start = [[self._model.config.decoder_start_token_id]]
            extra_inputs: dict[str, object] = {
                "decoder_input_ids": torch.tensor(start, device=device)
            }
        else:
            if not tokenizer.has_template:
                question += "\nThe better answer is"
            (ids,) = tokenizer.encode_prompts([Prompt(question, "")], 0)
            extra_inputs = {"logits_to_keep": 1}
        if len(ids) >= tokenizer.limit:
            raise InputError(
                f"The rubric and two answers to {pair.prompt.place} are over the judge's "
                f"{tokenizer.limit:,} tokens. Shorten the rubric, or lower max_new_tokens."
            )
        logits = self._model(input_ids=torch.tensor([ids], device=device), **extra_inputs).logits[
            0, -1
        ]
        first, second = (logits[token_ids].float().logsumexp(0) for token_ids in self._letters)
        return int(first > second) - int(first < second)
