import base64
import hashlib

from hypothesis import given
from hypothesis import strategies as st

from onbeat.model.record import digest


@given(st.lists(st.text(), min_size=1, max_size=3), st.integers(1, 32))
def test_a_digest_is_the_start_of_its_hash_in_base32(parts, length):
    whole = base64.b32encode(hashlib.sha256("\0".join(parts).encode()).digest()).decode().lower()
    assert digest(*parts, length=length) == whole[:length]
