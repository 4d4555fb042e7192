"""From text to ids and back, by the `tokenizers` package."""

import collections
import functools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from singa import _checks, _optional, tensor
from singa.errors import ArgumentError, FormatError, MissingDependencyError

TOKENIZER_FILES = "tokenizer.json", "tokenizer_config.json", "vocab.txt", "vocab.json", "merges.txt"
_BERT_SPECIALS = "[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"
_WORD_PIECES = "BertTokenizer", "DistilBertTokenizer"
_END_OF_TEXT = "<|endoftext|>"


def _library() -> Any:
    """The `tokenizers` package. Its version 1.0 has a different API."""
    package, purpose = "'tokenizers<1'", "Turning text into a model's tokens"
    library = _optional.require("tokenizers", package=package, purpose=purpose)
    if not library.__version__.startswith("0."):
        raise MissingDependencyError(
            f"{purpose} needs {package}, but {library.__version__} is installed. Run: pip install {package}"
        )
    return library


class Tokenizer:
    """A model's tokenizer. ``tokenizer(texts)`` returns a padded Tensor of ids, with their lengths.

    `files` maps file names to their text: a tokenizer.json, or BERT's vocab.txt and tokenizer_config.json, or GPT-2's
    vocab.json and merges.txt. Their settings for padding and truncation are ignored.

    >>> tokenizer = Tokenizer({"vocab.txt": "\\n".join(["[UNK]", "[CLS]", "[SEP]", "good", "film", "##s"])})
    >>> tokenizer.encode(["Good films"])
    [[1, 3, 4, 5, 2]]
    >>> tokenizer.decode([1, 3, 4, 5, 2])
    'good films'
    """

    def __init__(self, files: Mapping[str, str]) -> None:
        self.files = dict(files)

    def __call__(self, texts: str | Sequence[str], most: int | None = None) -> tensor.Tensor:
        return tensor.from_sequences(self.encode([texts] if isinstance(texts, str) else texts, most))

    def encode(self, texts: Sequence[str], most: int | None = None) -> list[list[int]]:
        """The ids of each text, with the model's special tokens around it. A text is cut to `most` ids in all."""
        texts = [_checks.text("Each text", text) for text in _checks.items("texts", texts)]
        native, specials = self._native, self._native.num_special_tokens_to_add(False)
        try:
            encodings = native.encode_batch_fast(texts, add_special_tokens=False)
        except (TypeError, UnicodeError):
            raise ArgumentError("A text is not Unicode: it holds half of a surrogate pair.") from None
        for encoding in encodings if most is not None else ():
            encoding.truncate(_checks.integer("The most tokens of a text", most, specials + 1) - specials)
        return [native.post_process(encoding).ids for encoding in encodings]

    def decode(self, ids: Iterable[int]) -> str:
        """The text of `ids`, without the special tokens."""
        return str(self._native.decode([int(token) for token in ids]))

    def stream(self, ids: Iterable[int], after: Sequence[int] = ()) -> Iterator[str]:
        """The text of `ids` in pieces, each as soon as its characters are complete. `after` holds the ids before."""
        decoder = _library().decoders.DecodeStream(skip_special_tokens=True)
        for token in after:
            decoder.step(self._native, token)
        return filter(None, (decoder.step(self._native, token) for token in ids))

    def to_json(self) -> str:
        """The text of an equivalent tokenizer.json."""
        return str(self._native.to_str())

    @functools.cached_property
    def _native(self) -> Any:
        library = _library()
        try:
            native = library.Tokenizer.from_str(self.files.get("tokenizer.json") or self._from_vocabulary().to_str())
        except Exception as error:  # the library raises no narrower class
            raise FormatError(f"The tokenizer in {', '.join(self.files)} cannot be read: {error!r:.200}.") from None
        native.no_padding()
        native.no_truncation()
        return native

    def _from_vocabulary(self) -> Any:
        files, config = self.files, json.loads(self.files.get("tokenizer_config.json", "{}"))
        if "vocab.txt" not in files:
            merges = [
                tuple(line.split()) for line in files["merges.txt"].splitlines() if not line.startswith("#version")
            ]
            pairs = _library().ByteLevelBPETokenizer(json.loads(files["vocab.json"]), list(filter(None, merges)))
            pairs.add_special_tokens([_END_OF_TEXT] if pairs.token_to_id(_END_OF_TEXT) is not None else [])
            return pairs
        if (kind := config.get("tokenizer_class") or "BertTokenizer").removesuffix("Fast") not in _WORD_PIECES:
            raise ValueError(f"a {kind} needs a tokenizer.json")
        words = files["vocab.txt"].replace("\r\n", "\n").removesuffix("\n").split("\n")
        return _library().BertWordPieceTokenizer(
            {word: number for number, word in enumerate(words)},
            lowercase=config.get("do_lower_case", True),
            strip_accents=config.get("strip_accents"),
            handle_chinese_chars=config.get("tokenize_chinese_chars", True),
        )


def learn_vocabulary(texts: Iterable[str], tokens: int) -> Tokenizer:
    """A BERT tokenizer of at most `tokens` pieces: the commonest words of `texts`, and characters for the rest."""
    library = _library()
    normalize, split = library.normalizers.BertNormalizer().normalize_str, library.pre_tokenizers.BertPreTokenizer()
    words = collections.Counter(word for text in texts for word, _ in split.pre_tokenize_str(normalize(text)))
    counts = collections.Counter({word: count for word, count in words.items() if count > 1 and len(word) > 1})
    for word, count in words.items():
        for piece in word[0], *(f"##{character}" for character in word[1:]):
            counts[piece] += count
    commonest = sorted(counts, key=lambda piece: (-counts[piece], piece))
    room = _checks.integer("tokens", tokens, len(_BERT_SPECIALS) + 1) - len(_BERT_SPECIALS)
    return Tokenizer({"vocab.txt": "\n".join([*_BERT_SPECIALS, *commonest[:room]])})
