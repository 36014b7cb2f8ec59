"""Videos of a game, written a picture at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.stream import VideoStream

from rl_repr.envs.base import Picture
from rl_repr.envs.group import Camera
from rl_repr.files import checked_suffix, replacing

# The codec and the pixel format of each kind of file.
_ENCODINGS = {"mp4": ("libx264", "yuv420p"), "webm": ("libvpx", "yuv420p"), "gif": ("gif", "rgb8")}
_LEAST_SIDE = 240


@contextmanager
def filming(file: Path) -> Iterator[Camera]:
    """Yield a function that adds a picture to a video, which appears at `file` once complete."""
    codec, pixel_format = _ENCODINGS[checked_suffix(file, *_ENCODINGS)]
    streams: list[VideoStream] = []  # The first picture determines the stream's size.

    def camera(picture: Picture) -> None:
        frame = av.VideoFrame.from_ndarray(_enlarged(picture.pixels), format="rgb24")
        if not streams:
            rate = Fraction(1 / picture.seconds).limit_denominator(1000)
            stream = container.add_stream(codec, rate)
            assert isinstance(stream, VideoStream)
            stream.width, stream.height, stream.pix_fmt = frame.width, frame.height, pixel_format
            streams.append(stream)
        container.mux(streams[0].encode(frame))

    with replacing(file) as draft, av.open(draft, "w") as container:
        yield camera
        container.mux(streams[0].encode())


def _enlarged(pixels: np.ndarray) -> np.ndarray:
    """Enlarge by a whole factor, to keep pixels sharp, and pad to the even sides codecs need."""
    factor = -(-_LEAST_SIDE // max(pixels.shape[:2]))
    large = pixels.repeat(factor, axis=0).repeat(factor, axis=1)
    return np.pad(large, ((0, len(large) % 2), (0, large.shape[1] % 2), (0, 0)), mode="edge")
