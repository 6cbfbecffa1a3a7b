from dataclasses import dataclass, field


@dataclass
class Reason:
    """What is true of some tasks of one bundle."""

    kind: str
    count: int
    message: str
    fix: str | None = None
    details: list[str] = field(default_factory=list)
    task: int | None = None  # an example
    key: str | None = None  # what the task asks for that is at fault, as a key of `TaskDescription`
    stuck: bool = False  # nothing that is connected or registered will ever run them
    until: float | None = None  # when tasks that wait for cleaner power are to start
