"""Tagged corpora, and the features that the CRF's benchmarks and tests give their tokens."""

import gzip

WORD, TAG = 0, 1
CHUNKING_TEMPLATES = [
    *[(WORD, (offset,)) for offset in range(-2, 3)],
    *[(WORD, (offset, offset + 1)) for offset in (-1, 0)],
    *[(TAG, tuple(range(a, a + size))) for size in (1, 2, 3) for a in range(-2, 4 - size)],
]


def read_columns(path, separator=None):
    """Sentences of rows, from a gzipped file with a token a line and blank lines between."""
    with gzip.open(path, "rt", encoding="utf-8") as file:
        blocks = file.read().strip().split("\n\n")
    return [[line.split(separator) for line in block.split("\n")] for block in blocks]


def chunking_features(sentences):
    """The usual CoNLL-2000 attributes, and the labels in the last column."""

    def token(rows, t):
        names = [
            f"{number}=" + "|".join([rows[t + offset][column] for offset in offsets])
            for number, (column, offsets) in enumerate(CHUNKING_TEMPLATES)
            if t + offsets[0] >= 0 and t + offsets[-1] < len(rows)
        ]
        return names + ["first"] * (t == 0) + ["last"] * (t == len(rows) - 1)

    features = [[token(rows, t) for t in range(len(rows))] for rows in sentences]
    return features, [[row[-1] for row in rows] for rows in sentences]


def part_of_speech_features(sentences):
    """Five attributes of each CoNLL-2000 word, and its tag, of which there are 44."""
    features = []
    for rows in sentences:
        words = ["", *(row[WORD] for row in rows), ""]
        features.append(
            [
                ["bias", f"w={w}", f"<{before}", f">{after}", f"s={w[-3:]}"]
                for before, w, after in zip(words, words[1:], words[2:], strict=False)
            ]
        )
    return features, [[row[TAG] for row in rows] for rows in sentences]


def treebank_features(path):
    """Words, their neighbours and their affixes, and the part-of-speech tags of a CoNLL-U file."""
    features, labels = [], []
    for sentence in read_columns(path, "\t"):
        rows = [row for row in sentence if row[0].isdigit()]
        words = ["", *(row[1] for row in rows), ""]
        features.append(
            [
                ["bias", f"w={w}", f"<{before}", f">{after}", f"p={w[:1]}", f"s={w[-1:]}"]
                for before, w, after in zip(words, words[1:], words[2:], strict=False)
            ]
        )
        labels.append([row[3] for row in rows])
    return features, labels
