"""The function that is run over rows, in a module of its own so that it imports next to nothing."""

from zlib import crc32


def checksum(text: str) -> int:
    return crc32(text.encode())
