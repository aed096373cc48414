"""Sentences from a toy grammar, with chunk labels. Many of its words are both nouns and verbs."""

import numpy as np

AMBIGUOUS = "duck fish watch train park book plant face match ship cook guard".split()  # noqa: SIM905
WORDS = {
    "determiner": ["the", "a", "every", "that"],
    "adjective": ["old", "small", "quiet", "green", "light"],
    "noun": [*AMBIGUOUS, "river", "child", "engine"],
    "auxiliary": ["will", "can", "may"],
    "verb": [*AMBIGUOUS, "see", "follow", "light"],
    "preposition": ["near", "under", "with"],
}
SYLLABLES = ["ba", "ko", "ri", "mu", "te", "lo", "ni", "sa"]
SUFFIXES = {"adjective": "ous", "noun": "ment", "verb": "ise"}


def generate_sentences(count, seed):
    """Each sentence is a list of `[word, label]` rows."""
    rng = np.random.default_rng(seed)

    def draw_word(kind):
        if (
            kind in SUFFIXES and rng.random() < 0.25
        ):  # A rare word, identifiable only by its suffix.
            return "".join(rng.choice(SYLLABLES, 3)) + SUFFIXES[kind]
        return str(rng.choice(WORDS[kind]))

    def draw_chunk(name, **probabilities):
        words = [
            draw_word(kind)
            for kind, probability in probabilities.items()
            if rng.random() < probability
        ]
        return [[text, f"{'I' if i else 'B'}-{name}"] for i, text in enumerate(words)]

    def draw_noun_phrase():
        compound = [[draw_word("noun"), "I-NP"]] if rng.random() < 0.2 else []
        return draw_chunk("NP", determiner=0.7, adjective=0.4, noun=1) + compound

    def draw_sentence():
        rows = draw_noun_phrase() + draw_chunk("VP", auxiliary=0.4, verb=1) + draw_noun_phrase()
        while rng.random() < 0.4:
            rows += draw_chunk("PP", preposition=1) + draw_noun_phrase()
        return [*rows, [".", "O"]]

    return [draw_sentence() for _ in range(count)]
