"""Frames to compressed blocks and back. Big work leaves the event loop."""

import asyncio
from typing import Final

from msgspec import DecodeError, msgpack
from zstandard import ZstdCompressionParameters, ZstdCompressor, ZstdDecompressor, ZstdError, frame_content_size

from graphnest.checkpoints.codec.trees import Unloadable, pack
from graphnest.checkpoints.log.frames import Frame

_BIG: Final = 256 * 2**10
_frames: Final = msgpack.Decoder(list[Frame]).decode


class Blocks:
    """For one event loop, as zstd contexts cannot be shared between threads."""

    def __init__(self) -> None:
        self._quick, self._thorough = ZstdCompressor(level=1), ZstdCompressor(level=6)
        self._decompressor = ZstdDecompressor()

    async def compress(self, frames: list[Frame], *, lasting: bool) -> bytes:
        """A `lasting` block gets more effort than one that will soon be compressed again."""
        data = pack(frames)
        if len(data) > _BIG:
            return await asyncio.to_thread(_compress_big, data)
        return (self._thorough if lasting else self._quick).compress(data)

    async def expand(self, block: bytes) -> list[Frame]:
        try:
            if frame_content_size(block) > 4 * _BIG:
                return await asyncio.to_thread(lambda: _frames(ZstdDecompressor().decompress(block)))
            return _frames(self._decompressor.decompress(block))
        except (ZstdError, DecodeError) as error:
            raise Unloadable("A part of the thread's stored history is damaged.") from error


def _compress_big(data: bytes) -> bytes:
    parameters = ZstdCompressionParameters.from_level(3, source_size=len(data), enable_ldm=True, window_log=27)
    return ZstdCompressor(compression_params=parameters).compress(data)
