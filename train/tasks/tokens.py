"""Between text and the tokens of a language model. Without `words`, the tokens are bytes."""

from collections.abc import Sequence

import numpy as np

END_OF_LINE = "<eos>"
UNKNOWN_WORD = "<unk>"


def split_words(text: str) -> list[str]:
    return text.replace("\n", f" {END_OF_LINE} ").split()


def number_words(split: Sequence[str], words: Sequence[str]) -> np.ndarray:
    numbers = {word: number for number, word in enumerate(words)}
    return np.array([numbers.get(word, numbers[UNKNOWN_WORD]) for word in split], np.int32)


def first_token(words: Sequence[str]) -> int:
    """What the start of a text is predicted from: the end of a line."""
    return int(encode("\n", words)[0])


def encode(text: str, words: Sequence[str]) -> np.ndarray:
    if words:
        return number_words(split_words(text), words)
    return np.frombuffer(text.encode(errors="surrogateescape"), np.uint8).astype(np.int32)


def decode(tokens: Sequence[int], words: Sequence[str]) -> str:
    if words:
        return "".join("\n" if words[t] == END_OF_LINE else f" {words[t]}" for t in tokens)
    return bytes(tokens).decode(errors="replace")
