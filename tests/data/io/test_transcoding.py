from hypothesis import given, settings
from hypothesis import strategies as st

from raykt.data.io.transcoding import INVALID_BYTE_MARKER, Utf8Transcoder

VALID_TOKENS = [character.encode() for character in "aé€😀\ufffd"]
INVALID_TOKENS = [b"\xe9", b"\xff", b"\xf0\x9f", b"\xed\xa0\x80"]


@settings(max_examples=300)
@given(tokens=st.lists(st.sampled_from(VALID_TOKENS + INVALID_TOKENS), max_size=10), block_size=st.integers(1, 9))
def test_transcoder_marks_only_invalid_bytes(tokens, block_size):
    content = b"".join(tokens)
    transcoder = Utf8Transcoder("utf-8")
    blocks = [content[start : start + block_size] for start in range(0, len(content) + 1, block_size)]
    actual = "".join(transcoder.convert_block(block, len(block) < block_size).decode() for block in blocks)
    assert actual.replace(INVALID_BYTE_MARKER, "") == content.decode(errors="ignore")
    has_invalid_bytes = any(token in INVALID_TOKENS for token in tokens)
    assert (INVALID_BYTE_MARKER in actual) == transcoder.has_invalid_bytes == has_invalid_bytes
