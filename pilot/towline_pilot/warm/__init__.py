"""Warm workers, which outlive a task to take the next. `towline_wire.calls` gives the exchange."""
