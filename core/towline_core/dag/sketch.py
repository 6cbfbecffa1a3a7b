"""The bounds of a DAG's sketch, which its driver sends to the broker for the dashboard to draw."""

MOST_BOXES = 40
LONGEST_TEXT = 200
