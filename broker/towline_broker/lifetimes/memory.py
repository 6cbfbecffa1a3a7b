"""What a broker has worked out from history. All of it is made afresh from the store every few seconds."""

from dataclasses import dataclass, field

from towline_broker.lifetimes.odds import Steering


@dataclass
class Memory:
    learned: tuple[float, float] = (0.0, 0.0)  # from when until when the sites' estimates are good
    is_telling: bool = False  # some pilots die, or stage slowly
    steered: tuple[float, float] = (0.0, 0.0)  # likewise for the rest
    groups: frozenset[int] = frozenset()  # that were in the queue
    steerings: dict[int, Steering] = field(default_factory=dict)
