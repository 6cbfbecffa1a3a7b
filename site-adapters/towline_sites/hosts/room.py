"""What a host has, what is booked on it, and whether a shape fits."""

from dataclasses import dataclass

from towline_core.errors import InputError
from towline_core.site import Shape
from towline_core.wording import counted
from towline_wire.units import MB, format_size


@dataclass(frozen=True)
class Booking:
    cpus: int
    memory: int
    gpus: int
    ending: bool


@dataclass(frozen=True)
class Room:
    cpus: int
    memory: int
    gpus: int
    bookings: dict[str, Booking]  # by tag

    def memory_for(self, shape: Shape) -> int:
        """Without a share of its own, each pilot would advertise all of the host's memory."""
        return shape.memory or self.memory * shape.cpus // self.cpus // MB * MB

    def could_hold(self, shape: Shape) -> bool:
        return shape.cpus <= self.cpus and self.memory_for(shape) <= self.memory and shape.gpus <= self.gpus

    def takes(self, shape: Shape) -> bool:
        """Every pilot uses the first GPUs that it finds, so only one on a host may have any."""
        booked = self.bookings.values()
        return (
            self.could_hold(shape)
            and shape.cpus + sum(each.cpus for each in booked) <= self.cpus
            and self.memory_for(shape) + sum(each.memory for each in booked) <= self.memory
            and not (shape.gpus and any(each.gpus for each in booked))
        )


def too_large(shape: Shape, rooms: list[Room]) -> InputError | None:
    if any(room.could_hold(shape) for room in rooms):
        return None
    cpus, memory, gpus = (max(getattr(room, key) for room in rooms) for key in ("cpus", "memory", "gpus"))
    for key, most, words in (
        ("cpus", cpus, counted(cpus, "CPU")),
        ("memory", memory, format_size(memory)),
        ("gpus", gpus, counted(gpus, "GPU")),
    ):
        if (getattr(shape, key) or 0) > most:
            return InputError(f"the hosts have at most {words}", fix=f"Lower {key}.")
    return InputError("no one host has all of that", fix="Lower cpus, memory or gpus.")
