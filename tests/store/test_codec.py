import json
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from seeded import seeded

from covey.methods.mcmc.pooling import Moments
from covey.problem.arrays import FORM_BY_NAME, record
from covey.store.codec import decode, decode_private, encode

ARRAYS = arrays(st.sampled_from(["f8", "i1", "i8", "?"]), array_shapes(min_dims=0, min_side=0))
LEAVES = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text()
    | st.binary()
    | ARRAYS
    | ARRAYS.map(np.transpose)
)
TREES = st.recursive(
    LEAVES,
    lambda inner: (
        st.tuples(inner, inner) | st.dictionaries(st.text(), inner) | st.builds(Moments, inner, inner, inner)
    ),
)


@seeded(150)
@given(TREES)
def test_a_round_trip_keeps_every_bit(tree):
    copy = decode(encode(tree))
    assert repr(copy) == repr(tree) and encode(copy) == encode(tree)


@pytest.mark.parametrize("value", [print, np.array([print]), {1, 2}])
def test_anything_else_is_refused(value):
    with pytest.raises(TypeError):
        encode(value)


@pytest.mark.parametrize(
    "node", [{"record": "Popen", "fields": {}}, {"array": "O", "shape": [1], "order": "C", "at": 0}]
)
def test_decoding_builds_only_known_records_and_numbers(node):
    text = json.dumps(node).encode()
    with pytest.raises((KeyError, ValueError)):
        decode(struct.pack("<Q", len(text)) + text + bytes(8))


def test_the_code_may_rename_add_and_retire_without_changing_the_file(monkeypatch):
    @record
    class Before:
        height: float
        unwanted: int

    data = encode(Before(2.5, 1))
    monkeypatch.delitem(FORM_BY_NAME, "Before")

    @record(name="Before", renamed={"density": "height"}, retired=("unwanted",))
    class After:
        density: float
        added: int = 7

    assert vars(decode(data)) == {"density": 2.5, "added": 7}
    assert b'"record":"Before","fields":{"height":2.5,' in encode(After(2.5))


def test_private_state_of_another_shape_or_version_is_given_up():
    @record(version=2)
    class Private:
        step: int

    data = encode((Private(3),))
    assert decode_private(data)[0].step == 3
    for old, new in [(b'"version":2', b'"version":1'), (b"step", b"pace"), (b"Private", b"Unknown")]:
        assert decode_private(data.replace(old, new)) is None
