"""Train an HMM, a CRF and a BiLSTM-CRF to tag words, and compare them on held-out sentences.

The data are generated, unless you name a CoNLL file: a token a line, the word first, and a blank
line between sentences. The HMM sees only the words. The CRF also sees their spelling and their
neighbours, which is why it does better on words that training never saw. The BiLSTM-CRF
learns its features, from embeddings of each word and its suffix.
"""

import argparse
import collections
import gzip
import re
from pathlib import Path

import _grammar
import equinox as eqx
import jax
import numpy as np
import optax

import jts
from jts import crf, hmm, nn


def read_conll(path, label_column):
    """Sentences of `[word, label]` rows. A `.conllu` file gives its forms and universal tags."""
    conllu = ".conllu" in path.suffixes
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
        lines = file.read().split("\n")
    column = label_column or (4 if conllu else None)
    sentences, width = [[]], None
    for number, line in enumerate(map(str.strip, lines), 1):
        fields = re.split(r" *\t *" if "\t" in line else "[ \u00a0]+", line)
        if not line or fields[0] == "-DOCSTART-":
            sentences.append([])
        elif not conllu or fields[0].isdigit():
            width = width or len(fields)
            if len(fields) != width or width < max(2, column or 0):
                raise ValueError(
                    f"line {number} has {len(fields)} columns: {line!r}. Every line needs a word "
                    "and a label, and as many columns as the first, split by tabs or spaces."
                )
            sentences[-1].append([fields[conllu], fields[(column or width) - 1]])
    sentences = list(filter(None, sentences))
    if len(sentences) < 2:
        raise ValueError("it needs at least two sentences, with a blank line between them.")
    return sentences


def extract_features(sentence):
    words = ["", *(word.lower() for word, _ in sentence), ""]
    return [
        ["bias", f"word={word}", f"before={before}", f"after={after}"]
        + [f"suffix={word[-size:]}" for size in (1, 2, 3)]
        + ["capital"] * row[0][0].isupper()
        for row, before, word, after in zip(sentence, words, words[1:], words[2:], strict=False)
    ]


def get_labels(sentences):
    return [[label for _, label in sentence] for sentence in sentences]


def build_vocabulary(items):
    """Items seen at most once share index 0, which trains the model for unseen ones."""
    counts = collections.Counter(items)
    return {item: i for i, item in enumerate((x for x in counts if counts[x] > 1), 1)}


def tag_by_hmm(train, test):
    symbols = build_vocabulary(word.lower() for sentence in train for word, _ in sentence)
    names = sorted({label for sentence in train for _, label in sentence})

    def encode(sentences):
        return [[[symbols.get(word.lower(), 0)] for word, _ in rows] for rows in sentences]

    states = [list(map(names.index, sequence)) for sequence in get_labels(train)]
    options = {"emission": "categorical", "smoothing": 0.01}
    model = hmm.fit_supervised(len(names), encode(train), states, **options).model
    return [[names[state] for state in path] for path in hmm.decode(model, encode(test)).labels]


class BiLSTMCRF(eqx.Module):
    """Embeddings, a bidirectional LSTM and a CRF, with dropout before and after the LSTM."""

    embedding: jax.Array
    dropout: eqx.nn.Dropout
    encoder: nn.Bidirectional
    readout: jax.Array
    layer: crf.CRF

    def __init__(self, vocabulary_size, label_count, *, size=32, key):
        embedding_key, readout_key, *cell_keys = jax.random.split(key, 4)
        self.embedding = 0.1 * jax.random.normal(embedding_key, (vocabulary_size, size))
        self.dropout = eqx.nn.Dropout(0.3)
        self.encoder = nn.Bidirectional(*(eqx.nn.LSTMCell(size, size, key=k) for k in cell_keys))
        self.readout = 0.1 * jax.random.normal(readout_key, (2 * size, label_count))
        self.layer = crf.CRF(label_count, key=None)

    def __call__(self, tokens, mask, key=None):
        """Label scores, from `(sentences, time, 2)` indices of words and suffixes."""
        keys = (None, None) if key is None else jax.random.split(key)
        hidden = self.encoder(self.dropout(self.embedding[tokens].sum(-2), key=keys[0]), mask=mask)
        return self.dropout(hidden, key=keys[1]) @ self.readout


def compute_loss(model, tokens, mask, labels, *, key):
    return -model.layer.loglik(model(tokens, mask, key), labels, mask=mask).mean()


@eqx.filter_jit
def decode_labels(model, tokens, mask):
    return model.layer.decode(model(tokens, mask), mask=mask).labels


def tag_by_bilstm(train, test, epochs):
    def split_word(word):
        return word.lower(), f"-{word[-3:].lower()}"

    def encode(sentences):
        rows = [[[indices.get(x, 0) for x in split_word(w)] for w, _ in row] for row in sentences]
        return jts.stack(rows, fill=0, return_mask=True)

    indices = build_vocabulary(x for rows in train for word, _ in rows for x in split_word(word))
    names = sorted({label for sentence in train for _, label in sentence})
    labels = jts.stack([list(map(names.index, row)) for row in get_labels(train)], fill=-1)
    model = eqx.filter_jit(BiLSTMCRF)(len(indices) + 1, len(names), key=jax.random.key(0))
    fit = nn.train(
        compute_loss, model, *encode(train), labels, optimizer=optax.adam(0.01), epochs=epochs
    )
    paths = np.asarray(decode_labels(eqx.nn.inference_mode(fit.model), *encode(test)))
    return [[names[label] for label in path if label >= 0] for path in paths]


def print_scores(name, truth, predicted):
    line = f"{name:11} accuracy {crf.accuracy(truth, predicted):.2%}"
    if all(re.match("O$|[BIES]-", label) for sequence in truth + predicted for label in sequence):
        line += f"  chunk F1 {100 * crf.chunk_f1(truth, predicted).f1:.2f}"
    print(line)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", nargs="?", type=Path, help="a CoNLL or CoNLL-U file, or its .gz")
    parser.add_argument("--test", type=Path, help="default: every fifth sentence is held out")
    parser.add_argument("--label-column", type=int, help="from 1; default: the last")
    parser.add_argument("--l1", type=float, default=0.0)
    parser.add_argument("--l2", type=float, default=0.1)
    parser.add_argument("--epochs", type=int, default=10, help="for the BiLSTM-CRF")
    options = parser.parse_args()

    def read_file(path):
        try:
            return read_conll(path, options.label_column)
        except UnicodeDecodeError:
            parser.error(f"{path}: save it as UTF-8 text.")
        except (OSError, ValueError) as error:
            parser.error(f"{path}: {error}")

    train = read_file(options.train) if options.train else _grammar.generate_sentences(1000, seed=0)
    if options.test:
        test = read_file(options.test)
    else:
        train, test = [rows for i, rows in enumerate(train) if i % 5], train[::5]
    print(f"{len(train):,} sentences to train on, {len(test):,} to test on\n")

    print_scores("HMM", get_labels(test), tag_by_hmm(train, test))
    fit = crf.fit(map(extract_features, train), get_labels(train), l1=options.l1, l2=options.l2)
    print_scores("CRF", get_labels(test), crf.predict(fit.model, map(extract_features, test)))
    print_scores("BiLSTM-CRF", get_labels(test), tag_by_bilstm(train, test, options.epochs))

    print(f"\nThe strongest of the CRF's {fit.num_params:,} weights:")
    for weight in crf.strongest_weights(fit.model, 6):
        print(f"  {weight.value:+.2f}  {weight.source} -> {weight.label}")
    print("\nIts best three labellings of:", *(word for word, _ in test[0]))
    for ranked in crf.nbest(fit.model, [extract_features(test[0])], 3)[0]:
        print(f"  {ranked.probability:.3f} ", *ranked.labels)


if __name__ == "__main__":
    main()
