import itertools

import numpy as np

from edgellm.grammar.tagging import best_spans


def every_tagging(n_words, n_slots):
    for tags in itertools.product(range(1 + 2 * n_slots), repeat=n_words):
        pairs = itertools.pairwise((0, *tags))
        if all(tag % 2 or not tag or before in (tag - 1, tag) for before, tag in pairs):
            yield tags


def tags_of(spans, n_words):
    tags = [0] * n_words
    for slot, own in enumerate(spans):
        for first, end in own:
            tags[first:end] = [1 + 2 * slot] + [2 + 2 * slot] * (end - first - 1)
    return tuple(tags)


def test_the_search_finds_the_best_tags_and_their_lead_as_trying_them_all_does():
    rng, allowed = np.random.default_rng(0), list(every_tagging(5, 2))
    for _ in range(40):
        scores, doubts = rng.integers(-900, 900, (5, 5)), rng.integers(0, 300, 2)
        costs = np.array([0, doubts[0], 0, doubts[1], 0])
        totals = {tags: int((scores - costs)[range(5), tags].sum()) for tags in allowed}
        best, second = sorted(totals.values())[:-3:-1]
        spans, margin = best_spans(scores, doubts << 8, [False, False])
        assert (totals[tags_of(spans, 5)], margin >> 8) == (best, best - second)
        assert max(map(len, best_spans(scores, doubts << 8, [True, True])[0])) <= 1
