"""Move files between this node and URLs, without the broker."""
