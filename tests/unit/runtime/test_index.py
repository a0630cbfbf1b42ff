from hypothesis import given
from hypothesis import strategies as st

from karmadad.util.index import Index


@given(st.lists(st.tuples(st.integers(0, 3), st.sets(st.sampled_from("abc")))))
def test_an_index_is_the_inverse_of_what_was_filed_and_keeps_no_empty_key(moves):
    index, filed = Index(), {}
    for value, keys in moves:
        index.move(value, filed.get(value, ()), keys)
        filed[value] = keys

    assert set(index.keys()) == set().union(*filed.values())
    for key in "abc":
        assert index[key] == {value for value, keys in filed.items() if key in keys}


def test_a_key_keeps_its_values_as_they_grow_from_few_to_many_and_back():
    index, expected = Index(), set()
    for value in (*range(8), 3):
        index.move(value, (), ["key"])
        expected.add(value)
        assert index["key"] == expected
    for value in (9, *range(8)):
        index.move(value, ["key"], ())
        expected.discard(value)
        assert index["key"] == expected
    assert not index.keys()
