"""The sizes at which each workload is timed."""

from dataclasses import dataclass, replace

SIZE_NAMES = ("full", "odd", "unaligned", "cache")


@dataclass(frozen=True)
class Size:
    name: str
    side: int  # Of a square matrix.
    batch: int
    image: int  # The side of an image.
    block: int  # What the side is divided by, where a matrix is folded into four dimensions.
    in_cache: bool = False

    def __str__(self) -> str:
        return f"{self.name}, S={self.side}"

    def shrunk(self) -> "Size":
        """A size that is cheap to write to a file, with rows aligned as in this one."""
        if self.in_cache:
            return self
        return replace(self, side=1024 + self.side % 64, batch=4 + self.batch % 4)


def size_for(device: str, name: str) -> Size:
    side, batch = (4096, 64) if device == "cpu" else (8192, 256)
    return {
        "full": Size(name, side, batch, 56, 64),
        "odd": Size(name, side - 3, batch - 1, 55, 61),
        # Even, but no row is a multiple of 16 bytes.
        "unaligned": Size(name, side + 2, batch + 2, 54, 62),
        "cache": Size(name, 256, 1, 32, 16, True)
        if device == "cpu"
        else Size(name, 1024, 4, 56, 32, True),
    }[name]
