"""Say what the peaks of an MPI task's ranks tell about why it ran out of memory."""

from statistics import median_high

from towline_wire.units import format_size

# Ranks are stopped while they grow, and some are further along than others, so only a wide gap means anything.
_GAP = 3


def diagnose(peaks: list[int], task_peak: int) -> str | None:
    if len(peaks) < 2 or 2 * sum(peaks) < task_peak or not any(peaks):
        return None  # the memory was not the ranks'
    *_, second, largest = sorted(peaks)
    if largest >= _GAP * second:
        return (
            f"rank {peaks.index(largest)} stands out: it held {format_size(largest)}, and no other rank more than "
            f"{format_size(second)}. It may be reading or gathering the data for all of them"
        )
    span = f"{format_size(min(peaks))} to {format_size(largest)}"
    if not are_alike(peaks):
        return f"its ranks held from {span}; rank {peaks.index(largest)} held the most"
    return (
        f"its {len(peaks)} ranks each held about {format_size(median_high(peaks))} ({span}), so every rank seems to "
        "read or hold the whole data set. Each should read only its own slice; if they do, the request is too low"
    )


def are_alike(peaks: list[int]) -> bool:
    return len(peaks) > 1 and 0 < max(peaks) < _GAP * min(median_high(peaks), sorted(peaks)[-2])


def compare_with_inputs(peaks: list[int], inputs: int) -> str | None:
    """None where the data evidently comes from elsewhere."""
    typical, slice_size = median_high(peaks), inputs / len(peaks)
    if inputs < typical / 10:
        return None
    sizes = f"Its inputs are {format_size(inputs)}, so one rank's slice is {format_size(slice_size)}"
    if typical < 1.2 * slice_size:
        return f"{sizes}. The ranks held no more than that when they were stopped, so the request is too low anyway."
    return f"{sizes}; a rank held {typical / slice_size:.1f} times that."
