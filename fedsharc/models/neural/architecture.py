"""The shape of a network, from which its module is built."""

from typing import Literal

from fedsharc.core.records import Record

Size = Literal["compact", "paper"]


class Architecture(Record):
    features: int
    classes: int
    channels: tuple[int, ...]  # of each convolution block
    gate: bool = True
    gru: int  # 0: the dense layer sees all positions
    dense: int
    table_levels: int  # 0: a feature is one channel, its encoded value
    table_width: int
    direct: int  # units on the path that bypasses the convolutions and the GRU; 0: none

    @property
    def positions(self) -> int:
        """What pooling leaves of the sequence of features."""
        return -(-self.features // 2 ** len(self.channels))

    @property
    def read(self) -> int:
        """The numbers that come out of the convolutions and the GRU."""
        return self.gru or (self.positions * self.channels[-1] if self.channels else 0)

    @classmethod
    def of_size(cls, size: Size, features: int, classes: int, tables: bool, direct_path: bool) -> "Architecture":
        channels, gru = {"compact": ((16, 32, 32), 32), "paper": ((64, 128, 256), 256)}[size]
        levels, width = (64, 16) if tables else (0, 1)
        return cls(
            features=features,
            classes=classes,
            channels=channels,
            gru=gru,
            dense=64,
            table_levels=levels,
            table_width=width,
            direct=128 if direct_path else 0,
        )


class CatalogArchitecture(Record):
    """That of a network whose file in the catalog builds its own module."""

    name: str
    features: int
    classes: int
