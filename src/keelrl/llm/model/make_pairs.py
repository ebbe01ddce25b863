"""Makes preference pairs: samples candidates, and keeps the verdicts that hold in both orders."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
from transformers import AutoModelForCausalLM

from keelrl.errors import InputError
from keelrl.llm.data import text_metrics
from keelrl.llm.data.pairs import Pair, Prompt
from keelrl.llm.model import generation
from keelrl.llm.model.distributed import Distributed
from keelrl.llm.model.forward import ForwardPass
from keelrl.llm.model.judges import AnswerPair, make_judge
from keelrl.llm.model.loading import find_model, require_causal_lm
from keelrl.llm.model.tokenization import ChatTokenizer
from keelrl.llm.request import ScorerSpec
from keelrl.llm.settings import PairsSettings


class PairMaker:
    """Makes the pairs of `keelrl pairs`, and counts what became of the sampled answers."""

    def __init__(
        self, name: str, judge: ScorerSpec, rubric: str | None, settings: PairsSettings
    ) -> None:
        self._distributed = Distributed(settings)
        self._settings = settings
        require_causal_lm(source := find_model(name))
        self._tokenizer = ChatTokenizer(
            source.tokenizer, settings, source.length_limit(settings.max_length)
        )
        if settings.max_new_tokens >= self._tokenizer.limit:
            raise InputError(f"max_new_tokens must be below max_length, {self._tokenizer.limit:,}.")
        self._judge = make_judge(judge, rubric, settings, self._distributed)
        model = source.load(AutoModelForCausalLM, self._distributed.dtype)
        self._model = model.to(self._distributed.device)
        self._forward_pass = ForwardPass(self._distributed, self._tokenizer.pad_id)
        self._forward_pass.share_if_possible(self._model, self._tokenizer.limit, scoring=False)
        self.counts: Counter[str] = Counter()
        self.first_won: list[bool] = []

    def make_in_batches(
        self, prompts: Sequence[Prompt], seed: int
    ) -> Iterator[tuple[int, list[Pair]]]:
        """After each batch, yield the number of prompts done so far and the batch's pairs."""
        size = max(generation.MAX_BATCH_SIZE // self._settings.candidates, 1)
        for start in range(0, len(prompts), size):
            batch = prompts[start : start + size]
            candidates = self._sample_candidates(batch, seed, start)
            to_judge = []
            for prompt, answers in zip(batch, candidates, strict=True):
                to_judge += self._pairs_to_judge(prompt, answers)
            yield start + len(batch), self._judge_both_orders(to_judge) if to_judge else []

    def _sample_candidates(self, prompts: Sequence[Prompt], *key: int) -> list[list[str]]:
        settings, tokenizer = self._settings, self._tokenizer
        count = settings.candidates
        encoded = tokenizer.encode_prompts(prompts, settings.max_new_tokens)
        tokens = [ids for ids in encoded for _ in range(count)]
        temperatures = np.tile(settings.temperature * np.linspace(0.75, 1.25, count), len(prompts))
        requests = generation.make_requests(tokens, settings.max_new_tokens, *key)
        requests = [
            x._replace(temperature=t) for x, t in zip(requests, temperatures.tolist(), strict=True)
        ]
        answers = generation.sample(self._model, tokenizer, self._forward_pass, requests)
        self.counts["candidates"] += len(answers)
        self.counts["unfinished"] += sum(ids[-1] not in tokenizer.end_ids for ids in answers)
        texts = list(map(tokenizer.decode_answer, tokens, answers))
        return [texts[start : start + count] for start in range(0, len(texts), count)]

    def _pairs_to_judge(self, prompt: Prompt, candidates: list[str]) -> list[AnswerPair]:
        distinct: list[str] = []
        for text in filter(str.strip, candidates):
            if not any(text_metrics.nearly_identical(text, other) for other in distinct):
                distinct.append(text)
        self.counts["repeated"] += len(candidates) - len(distinct)
        # Neighbours first, so that every candidate is judged once before any is judged twice.
        order = sorted(combinations(range(len(distinct)), 2), key=lambda x: (x[1] - x[0], x[0] % 2))
        return [
            AnswerPair(prompt, distinct[a], distinct[b])
            for a, b in order[: self._settings.comparisons]
        ]

    def _judge_both_orders(self, to_judge: list[AnswerPair]) -> list[Pair]:
        verdicts = self._judge([*to_judge, *(pair.swapped() for pair in to_judge)])
        self.first_won += [verdict > 0 for verdict in verdicts if verdict]
        pairs = []
        for pair, verdict, swapped_verdict in zip(
            to_judge, verdicts, verdicts[len(to_judge) :], strict=False
        ):
            self.counts["comparisons"] += 1
            if verdict == swapped_verdict == 0:
                self.counts["ties"] += 1
            elif verdict != -swapped_verdict:
                self.counts["inconsistent"] += 1
            else:
                self.counts["pairs"] += 1
                pairs.append(Pair(*(pair if verdict > 0 else pair.swapped()), "model"))
        return pairs
