"""The shape of a network, from which its module is built."""

from typing import Literal

from fedsharc.core.records import Record, optional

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
    dropout: float = optional(0.0)  # before the dense layer and after it

    @property
    def positions(self) -> int:
        """What pooling leaves of the sequence of features."""
        return -(-self.features // 2 ** len(self.channels))

    @property
    def read(self) -> int:
        """The numbers that come out of the convolutions and the GRU."""
        return self.gru or (self.positions * self.channels[-1] if self.channels else 0)

    @classmethod
    def of_size(
        cls, size: Size, features: int, classes: int, tables: bool, direct_path: bool, width: float = 1
    ) -> "Architecture":
        channels, gru = {"compact": ((16, 32, 32), 32), "paper": ((64, 128, 256), 256)}[size]
        levels, table_width = (64, 8) if tables else (0, 1)
        return cls(
            features=features,
            classes=classes,
            channels=tuple(scaled(each, width) for each in channels),
            gru=scaled(gru, width),
            dense=scaled(64, width),
            table_levels=levels,
            table_width=table_width,
            direct=scaled(128, width) if direct_path else 0,
        )


def scaled(units: int, width: float) -> int:
    return max(round(units * width), 2)


class OwnArchitecture(Record):
    """That of a network whose module is built by the user's code, or by a file in the catalog."""

    name: str  # that code's identity
    features: int
    classes: int
    is_ranked: bool  # its inputs, which it gets standardised
