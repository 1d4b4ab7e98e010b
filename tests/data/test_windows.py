from hypothesis import given, strategies as st
from support import tiny_tokenizer

from minibert.data.windows import Windower


@given(length=st.integers(0, 200), size=st.integers(5, 40))
def test_each_token_has_one_owner_the_window_with_most_context(length, size):
    ids = list(range(1000, 1000 + length))
    windows = Windower(tiny_tokenizer(), size).single(ids)
    assert [i for w in windows for i in w.input_ids[w.positions(w.own)]] == ids
    for window in windows:
        assert len(window.input_ids) <= size
        for token in range(length)[window.own]:
            context = [
                min(token - w.span.start, w.span.stop - 1 - token) for w in (window, *windows)
            ]
            assert context[0] == max(context)


@given(first=st.integers(0, 150), second=st.integers(0, 150), size=st.integers(5, 40))
def test_a_pair_loses_no_token_and_costs_no_more_than_its_length(first, second, size):
    a, b = list(range(1000, 1000 + first)), list(range(2000, 2000 + second))
    windows = Windower(tiny_tokenizer(), size).pair(a, b)
    assert {i for w in windows for i in w.input_ids} >= {*a, *b}
    assert max(len(w.input_ids) for w in windows) <= size
    assert sum(len(w.input_ids) for w in windows) <= 8 * (first + second) + 3
