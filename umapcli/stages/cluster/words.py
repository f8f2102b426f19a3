"""Which words each text holds, and how well a word tells a cluster's texts from the rest."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from umapcli.columns import arrow
from umapcli.numerics import parallel
from umapcli.numerics.csr import Csr
from umapcli.numerics.elementary import log
from umapcli.numerics.group_sums import ColumnSums
from umapcli.numerics.grouping import offsets
from umapcli.types import Column

# Only the start of a text is read, which is also all that most embedding models have seen of it.
MAX_CHARACTERS = 2000
MAX_WORD_LENGTH = 40
TEXTS_PER_TASK = 2048
# These scripts put no spaces between words, so each ideograph counts as one.
IDEOGRAPH = r"(\p{Han})"
NOT_OF_A_WORD = r"[^\pL\pM\pN]+"
# English words that name no topic, with what is left of contractions. In other languages the score alone must do.
FUNCTION_WORDS = """
    a about after all also am an and any are aren as at be because been before being both but by can could couldn d did
    didn do does doesn don each for from get got had has hasn have haven he her here him his how i if in into is isn it
    its just know let like ll m may me more most much must my need no not of on only or other our out over please re s
    shall she should shouldn so some such t tell than that the their them then there these they this those to too up us
    ve very want was wasn we were what whats when where which while who why will with won would wouldn you your
"""


class WordTable(NamedTuple):
    presence: Csr  # texts by words, with a 1 for each word that a text holds
    words: list[str]


def word_table(texts: Column) -> WordTable:
    """A word is a run of letters and digits, in lower case."""
    blocks = parallel.each_block(lambda rows: _split(texts[rows]), len(texts), TEXTS_PER_TASK)
    tokens = pa.chunked_array([block.flatten() for block in blocks]).unify_dictionaries()
    words = tokens.chunk(0).dictionary
    is_word = _could_name(words)
    numbers = np.cumsum(is_word) - 1

    owners = np.arange(len(texts)).repeat(np.concatenate([np.diff(arrow.to_numpy(block.offsets)) for block in blocks]))
    codes = np.concatenate([arrow.to_numpy(chunk.indices) for chunk in tokens.chunks])
    pairs = np.sort((owners * len(words) + numbers[codes])[is_word[codes]])
    rows, columns = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], max(len(words), 1))
    indptr = offsets(np.bincount(rows, minlength=len(texts)))
    presence = Csr(indptr, columns.astype(np.int32), np.ones(len(columns), np.float32))
    return WordTable(presence, words.filter(arrow.from_numpy(is_word).chunk(0)).to_pylist())


def word_scores(inside: ColumnSums, elsewhere: ColumnSums) -> NDArray[np.float64]:
    """The share of the cluster's texts that hold the word, times the logarithm of how much likelier it is there.

    The share of one of its texts is added on each side, so that a word gains little from being rare everywhere.
    """
    ratios = (inside.means + 1 / inside.n_rows) / (elsewhere.means + 1 / inside.n_rows)
    return inside.means * log(ratios)


def _split(texts: Column) -> pa.ListArray:
    """For each text a list, whose values are encoded by a dictionary."""
    if texts.type.num_fields:  # a list of tags
        texts = pc.binary_join(texts.cast(pa.list_(pa.string())), arrow.typed_value(" ", pa.string()))
    plain = arrow.as_text(texts).combine_chunks()
    plain = pc.coalesce(plain, arrow.typed_value("", plain.type))
    plain = pc.utf8_lower(pc.utf8_slice_codeunits(plain, 0, MAX_CHARACTERS))
    if not pc.all(pc.string_is_ascii(plain)).as_py():
        plain = pc.replace_substring_regex(pc.utf8_normalize(plain, "NFC"), IDEOGRAPH, r" \1 ")
    lists = pc.split_pattern_regex(plain, NOT_OF_A_WORD)
    return pa.ListArray.from_arrays(lists.offsets, lists.values.dictionary_encode())


def _could_name(words: pa.Array) -> NDArray[np.bool_]:
    function_words = arrow.from_strings(FUNCTION_WORDS.encode().split()).cast(words.type).chunk(0)
    lengths = arrow.to_numpy(pc.utf8_length(words))
    is_void = arrow.to_mask(pc.is_in(words, function_words)) | arrow.to_mask(pc.utf8_is_numeric(words))
    return ~is_void & (lengths > 0) & (lengths <= MAX_WORD_LENGTH)
