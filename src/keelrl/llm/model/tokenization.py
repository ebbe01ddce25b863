"""Turns prompts and answers into tokens, with chat templates, special tokens and truncation."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from transformers import PreTrainedTokenizerBase

from keelrl.errors import InputError
from keelrl.llm.data.messages import as_dialogue
from keelrl.llm.data.pairs import Answer, Prompt, Text, Turn, as_json, as_turns, plain
from keelrl.llm.data.text_metrics import shared_length
from keelrl.llm.settings import ModelSettings

_PROBE = "\ue000"  # a private-use character, to find where a template puts an answer


class Example(NamedTuple):
    """A prompt and its answers as token ids. A preference pair has two: chosen, then rejected."""

    prompt: list[int]  # never empty, since something must predict an answer's first token
    answers: list[list[int]]
    was_cut: bool = False
    # In a single answer, the places of the tokens that the loss counts. None is all of them.
    targets: list[int] | None = None

    def targets_in(self, per_token: Sequence[int] | np.ndarray) -> np.ndarray:
        """From one value for each token of an answer, select those that the loss counts."""
        values = np.asarray(per_token, int)
        return values if self.targets is None else values[self.targets]

    @property
    def tokens(self) -> int:
        return len(self.prompt) + sum(map(len, self.answers))


class ChatTokenizer:
    """Wraps a model's tokenizer to encode prompts and answers as that model expects them.

    No prompt with its answer is longer than `limit` tokens.
    """

    def __init__(
        self, tokenizer: PreTrainedTokenizerBase, settings: ModelSettings, limit: int
    ) -> None:
        self.hf_tokenizer = tokenizer
        self.limit = limit
        self._settings = settings
        if settings.template == "chat" and not tokenizer.chat_template:
            raise InputError("This model has no chat template. Drop --set template=chat.")
        if tokenizer.eos_token is None:
            raise InputError("This model's tokenizer has no end token. Give it an eos_token.")
        added = {str(x): x.special for x in tokenizer.added_tokens_decoder.values()}
        self._special_tokens = [*tokenizer.all_special_tokens, *(x for x in added if added[x])]
        self._special_pattern = re.compile(
            "|".join(map(re.escape, sorted(self._special_tokens, key=len)[::-1]))
        )
        self._adds_start = tokenizer("a")["input_ids"][:1] == [tokenizer.bos_token_id]
        self.has_template = bool(tokenizer.chat_template) and settings.template != "none"
        self._chat_end = self._end_of_turn() if self.has_template else tokenizer.eos_token
        ends = {self._chat_end, tokenizer.eos_token}
        self._ending = re.compile(rf"(?:(?:{'|'.join(map(re.escape, ends))})\s*)+\Z")
        self.end_ids: list[int] = tokenizer.convert_tokens_to_ids(sorted(ends))
        pad = tokenizer.pad_token_id
        self.pad_id: int = tokenizer.eos_token_id if pad is None else pad

    def is_chat(self, prompt: Prompt) -> bool:
        """Whether the chat template is applied to this prompt. Some texts already contain one."""
        if not self.has_template or not isinstance(prompt.text, str):
            return self.has_template
        if self._transcript_turns(prompt):
            return True
        is_formatted = prompt.is_prefix or prompt.text.rstrip().endswith("Assistant:")
        has_special_tokens = self._special_pattern.search(prompt.text) is not None
        return self._settings.template == "chat" or not (is_formatted or has_special_tokens)

    def prompt_text(self, prompt: Prompt) -> str:
        """The text that the model sees before it answers."""
        if self.is_chat(prompt):
            turns = self._transcript_turns(prompt) or as_turns(prompt.text, "user")
            return self._apply_template(turns, prompt, add_generation_prompt=True)
        if isinstance(prompt.text, str):
            return prompt.text
        return plain((*prompt.text, Turn("assistant", ""))).removesuffix(" ")

    def full_texts(self, prompt: Prompt, answers: Sequence[Text]) -> list[str]:
        """The prompt joined with each answer, as a user of the model would write them."""
        if self.is_chat(prompt) or not all(isinstance(x, str) for x in (prompt.text, *answers)):
            chats = [self._chat(prompt, answer) for answer in answers]
            if self.is_chat(prompt):
                return [self._apply_template(chat, prompt) for chat in chats]
            return list(map(plain, chats))
        start = plain(prompt.text)
        rests = list(map(plain, answers))
        joined = prompt.is_prefix or start[-1:].isspace() or any(x[:1].isspace() for x in rests)
        if self._settings.separator is not None:
            gap = self._settings.separator.replace("\\n", "\n")
        else:
            gap = "" if joined else " "
        return [start + gap + rest for rest in rests]

    def encode_examples(
        self,
        prompts: Sequence[Prompt],
        answers: Sequence[Sequence[Text]],
        *,
        keep_template_end: bool = False,
    ) -> list[Example]:
        """Encode each prompt with its answers. Each answer ends in exactly one end token.

        A prompt and an answer are tokenised together, since tokens can merge across the boundary.
        With `keep_template_end`, a chat ends just as its template ends it, which is how reward
        models are used.
        """
        whole = self._encode_whole(prompts, answers, keep_template_end=keep_template_end)
        return list(map(self.cut, whole))

    def encode_answers(self, rows: Sequence[Answer]) -> list[Example]:
        """Encode single answers. Where one has several turns, only the assistant's are targets."""
        examples = self._encode_whole([x.prompt for x in rows], [x.answers for x in rows])
        return [
            self.cut(x if isinstance(row.text, str) else self._with_targets(x, row))
            for row, x in zip(rows, examples, strict=True)
        ]

    def encode_prompts(self, prompts: Sequence[Prompt], answer_tokens: int) -> list[list[int]]:
        """Encode prompts for generation, truncated to leave room for `answer_tokens` more."""
        tokens = self.encode([self.prompt_text(prompt) for prompt in prompts])
        started = map(self._with_start_token, tokens, prompts)
        return [
            self._truncate_left(ids or [self._start_id], self.limit - answer_tokens)
            for ids in started
        ]

    def encode_passages(self, paragraphs: Sequence[str]) -> list[Example]:
        """Encode ordinary text for perplexity: the first token is the prompt of the rest."""
        each = [self._with_start_token(ids, None) for ids in self.encode(paragraphs)]
        return [Example(ids[:1], [ids[1 : self.limit]]) for ids in each if len(ids) > 1]

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Encode texts as they are, adding no special tokens."""
        options = {"add_special_tokens": False, "return_attention_mask": False, "verbose": False}
        return self.hf_tokenizer(list(texts), **options)["input_ids"] if texts else []

    def decode_answer(self, prompt: list[int], answer: list[int]) -> str:
        """Decode an answer together with its prompt's end, or a leading space may be lost."""
        before, whole = (
            self.hf_tokenizer.decode(ids, skip_special_tokens=True)
            for ids in (prompt[-4:], prompt[-4:] + answer)
        )
        return whole[shared_length(before, whole) :]

    def cut(self, example: Example) -> Example:
        """Truncate an example to the limit: first the prompt's start, then the answers' ends.

        A truncated answer has no end token, or the model would learn to stop in mid-sentence.
        """
        longest = max(map(len, example.answers))
        if len(example.prompt) + longest <= self.limit:
            return example
        prompt = self._truncate_left(example.prompt, max(self.limit - longest, self.limit // 2))
        room = self.limit - len(prompt)
        targets = example.targets and [place for place in example.targets if place < room]
        return Example(prompt, [ids[:room] for ids in example.answers], True, targets)

    def _encode_whole(
        self,
        prompts: Sequence[Prompt],
        answers: Sequence[Sequence[Text]],
        *,
        keep_template_end: bool = False,
    ) -> list[Example]:
        texts: list[str] = []
        ends: list[list[int]] = []
        for prompt, prompt_answers in zip(prompts, answers, strict=True):
            is_chat = self.is_chat(prompt)
            full_texts = self.full_texts(prompt, prompt_answers)
            end = self._chat_end if is_chat else self.hf_tokenizer.eos_token
            if keep_template_end and is_chat:
                ends.append([])
            else:
                ends.append([self.hf_tokenizer.convert_tokens_to_ids(end)])
                full_texts = [self._without_end_tokens(text) for text in full_texts]
            texts += [self.prompt_text(prompt), *full_texts]
        tokens = iter(self.encode(texts))
        examples = []
        for prompt, prompt_answers, end_ids in zip(prompts, answers, ends, strict=True):
            start, *each = (
                self._with_start_token(next(tokens), prompt) for _ in range(len(prompt_answers) + 1)
            )
            # Where tokens merge across the boundary, the merged token belongs to the answer.
            if not (boundary := shared_length(start, *each)):
                each = [[self._start_id, *ids] for ids in each]
                boundary = 1
            examples.append(Example(each[0][:boundary], [x[boundary:] + end_ids for x in each]))
        return examples

    def _with_targets(self, example: Example, row: Answer) -> Example:
        """Mark the tokens of the assistant's turns, each with the token that ends it.

        Templates differ in what they put around a turn, and some treat the last turn differently.
        So a turn is found as the part of the whole text that changes when that turn is replaced.
        """
        turns = as_turns(row.text, "assistant")
        tokens = example.prompt + example.answers[0]
        (whole,) = self.full_texts(row.prompt, [turns])
        targets: list[int] = []
        for index, turn in enumerate(turns):
            if turn.role != "assistant" or turn.fields.get("weight") == 0:
                continue
            probed = (*turns[:index], Turn("assistant", _PROBE), *turns[index + 1 :])
            (other,) = self.full_texts(row.prompt, [probed])
            start = shared_length(whole, other)
            end = len(whole) - shared_length(whole[start:][::-1], other[::-1])
            if not whole[start:end].strip():  # such as a tool call that the template leaves out
                continue
            if closing := re.match(rf"\s*{re.escape(self._chat_end)}", whole[end:]):
                end += closing.end()
            first, last = (
                shared_length(tokens, self._with_start_token(ids, row.prompt))
                for ids in self.encode([whole[:start], whole[:end]])
            )
            targets += range(first, len(tokens) if index == len(turns) - 1 else last)
        skipped = len(example.prompt)
        return example._replace(targets=[x - skipped for x in targets if x >= skipped])

    def _transcript_turns(self, prompt: Prompt) -> tuple[Turn, ...]:
        """The turns of a prompt that is a transcript for the chat template. Otherwise empty."""
        text = prompt.text
        if not (
            self.has_template and self._settings.transcripts == "chat" and isinstance(text, str)
        ):
            return ()
        if not text.rstrip().endswith("Assistant:") or self._special_pattern.search(text):
            return ()
        return (as_dialogue(text) or ())[:-1]

    def _chat(self, prompt: Prompt, answer: Text) -> tuple[Turn, ...]:
        earlier = self._transcript_turns(prompt)
        if earlier and isinstance(answer, str):
            return as_dialogue(plain(prompt.text) + answer) or ()
        return (earlier or as_turns(prompt.text, "user")) + as_turns(answer, "assistant")

    @property
    def _start_id(self) -> int:
        start = self.hf_tokenizer.bos_token_id
        return self.hf_tokenizer.eos_token_id if start is None else start

    def _with_start_token(self, ids: list[int], prompt: Prompt | None) -> list[int]:
        """Add the tokenizer's start token, unless a template decides that. Never leave two."""
        start = self.hf_tokenizer.bos_token_id
        if self._adds_start and not (prompt and self.is_chat(prompt)):
            ids = [start, *ids]
        while ids[:2] == [start, start]:
            ids = ids[1:]
        return ids

    def _without_end_tokens(self, text: str) -> str:
        ending = self._ending.search(text, max(len(text) - 500, 0))
        return text[: ending.start()] if ending else text

    def _truncate_left(self, prompt: list[int], max_tokens: int) -> list[int]:
        """Keep the prompt's last tokens, and its start token if it has one."""
        if len(prompt) <= max_tokens:
            return prompt
        if prompt[0] == self.hf_tokenizer.bos_token_id and max_tokens > 1:
            return prompt[:1] + prompt[1 - max_tokens :]
        return prompt[-max_tokens:]

    def _apply_template(
        self, turns: tuple[Turn, ...], prompt: Prompt, *, add_generation_prompt: bool = False
    ) -> str:
        try:
            return self.hf_tokenizer.apply_chat_template(
                as_json(turns),
                tools=json.loads(prompt.tools) if prompt.tools else None,
                tokenize=False,
                add_generation_prompt=add_generation_prompt,
            )
        except Exception as error:
            raise InputError(
                f"The model's chat template refuses {prompt.place}: {error}. Fix that row, or use "
                "--set template=none, or for a Human:/Assistant: text --set transcripts=text."
            ) from None

    def _end_of_turn(self) -> str:
        """The special token with which the template ends the assistant's turn."""
        chat = self._apply_template(
            (Turn("user", "a"), Turn("assistant", _PROBE)), Prompt("a", "a short chat")
        )
        special = self._special_pattern.search(chat.rpartition(_PROBE)[2])
        return special[0] if special else self.hf_tokenizer.eos_token
