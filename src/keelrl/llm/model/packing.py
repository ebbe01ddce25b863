"""Lays token sequences out in rows, for one forward pass.

`pack_apart` gives each sequence a row. `pack_shared` stores a row as a prefix tree: a prefix that
several sequences share appears once, and an attention mask lets each token see only its ancestors.
That saves computing a prompt with several answers, or a common system message, more than once.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

T = TypeVar("T")
MAX_ROW_TOKENS = 1024  # unless one group is larger
ATTENTION_PARITY = 4  # in a row of this many hidden sizes, attention costs as much as all else
ROUNDED_TO = 16  # CPU kernels spend time and memory on each new shape, so sizes are rounded


class Packed(NamedTuple):
    """The inputs of one forward pass, and where each sequence's tokens are in them."""

    ids: np.ndarray  # [row, column]
    positions: np.ndarray | None  # [row, column] if shared: each token's position in its sequence
    visible: np.ndarray  # [row, column, column] if shared; else [row, column], false for padding
    places: list[np.ndarray]  # of each text's tokens, in the flattened rows


def round_up(size: int) -> int:
    return math.ceil(size / ROUNDED_TO) * ROUNDED_TO


def pack_apart(groups: Sequence[Sequence[list[int]]], pad: int) -> Packed:
    """Give each sequence a row, padded on the right."""
    texts = [text for group in groups for text in group]
    width = max(map(len, texts))
    ids = np.array([text + [pad] * (width - len(text)) for text in texts])
    visible = np.arange(width) < np.array([len(text) for text in texts])[:, None]
    return Packed(
        ids, None, visible, [row * width + np.arange(len(x)) for row, x in enumerate(texts)]
    )


def pack_shared(groups: Sequence[Sequence[list[int]]], pad: int, hidden_size: int) -> Packed:
    """Pack sequences into prefix trees of similar size. A group's sequences share one row.

    More rows repeat more of what is shared, and fewer rows make attention dearer, since its cost
    grows with the square of a row even where it is masked. The cheapest number of rows is chosen.
    """
    whole = _PrefixTree()
    sizes = [whole.add_all(group) for group in groups]

    def cost(rows: int) -> float:
        width = round_up(max(len(tree.nodes) for tree in _fill_rows(groups, sizes, rows)[0]))
        return rows * width * (1 + width / (ATTENTION_PARITY * hidden_size))

    fewest = min(math.ceil(sum(sizes) / MAX_ROW_TOKENS), len(groups))
    counts = [fewest * factor for factor in (1, 2, 3, 4, 8) if fewest * factor <= len(groups)]
    trees, placements = _fill_rows(groups, sizes, min(counts, key=cost))
    width = round_up(max(len(tree.nodes) for tree in trees))
    ids = np.full((len(trees), width), pad)
    positions = np.zeros((len(trees), width), int)
    visible = np.tile(np.eye(width, dtype=bool), (len(trees), 1, 1))
    places = []
    for index, group in enumerate(groups):
        row, paths = placements[index]
        for text, path in zip(group, paths, strict=True):
            ids[row, path] = text
            positions[row, path] = range(len(text))
            visible[row][np.ix_(path, path)] = np.tri(len(text), dtype=bool)
            places.append(row * width + np.array(path))
    return Packed(ids, positions, visible, places)


def _fill_rows(
    groups: Sequence[Sequence[list[int]]], sizes: Sequence[int], rows: int
) -> tuple[list["_PrefixTree"], dict[int, tuple[int, list[list[int]]]]]:
    """Add each group, largest first, to the emptiest tree. Also returns its row and nodes."""
    trees = [_PrefixTree() for _ in range(rows)]
    placements = {}
    for index in sorted(range(len(groups)), key=lambda index: -sizes[index]):
        row = min(range(rows), key=lambda row: len(trees[row].nodes))
        placements[index] = row, [trees[row].add(text) for text in groups[index]]
    return trees, placements


class _PrefixTree:
    """Numbers each distinct prefix. A node's number is its token's column in the row."""

    def __init__(self) -> None:
        self.nodes: dict[tuple[int, int], int] = {}  # by parent and token

    def add(self, text: list[int]) -> list[int]:
        """Add a sequence. Returns the node of each of its tokens."""
        node, path = -1, []
        for token in text:
            node = self.nodes.setdefault((node, token), len(self.nodes))
            path.append(node)
        return path

    def add_all(self, texts: Sequence[list[int]]) -> int:
        """Add sequences. Returns the number of new nodes."""
        before = len(self.nodes)
        for text in texts:
            self.add(text)
        return len(self.nodes) - before


def split_by_tokens(items: Sequence[T], sizes: Sequence[int], max_tokens: int) -> Iterator[list[T]]:
    """Cut items, in order, into batches of at most `max_tokens`. A larger item stands alone."""
    current: list[T] = []
    tokens = 0
    for item, size in zip(items, sizes, strict=True):
        if current and tokens + size > max_tokens:
            yield current
            current, tokens = [], 0
        current.append(item)
        tokens += size
    if current:
        yield current
