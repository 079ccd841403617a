"""Limits on the input. Data that exceeds one is rejected at once, before it exhausts the memory."""

MAX_FILE_BYTES = 20 * 10**9
MAX_ROWS = 120_000_000
MAX_LINE_BYTES = 16 * 2**20
# The cells held from one file may take the larger of EXPANDED_BYTES and EXPANSION_RATIO times its stored size, plus
# EXPANDED_BYTES_PER_ROW for each row.
EXPANDED_BYTES = 2**29
EXPANSION_RATIO = 30
EXPANDED_BYTES_PER_ROW = 256
MAX_COLUMNS = 10_000
MAX_HISTORY_LENGTH = 1_000_000  # answers of one student
MAX_SKILLS_PER_ANSWER = 64
MAX_TITLE_LINES = 30  # lines above the header
CHUNK_ROWS = 4_000_000  # a log with more rows is read in partitions
