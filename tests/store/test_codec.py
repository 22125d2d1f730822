import json
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from seeded import seeded

from covey.methods.mcmc.pooling import Moments
from covey.store.codec import decode, encode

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
