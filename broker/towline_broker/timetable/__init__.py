"""The broker's side of the planner: what it is told, when it is asked, and how its plan reaches the queue."""
