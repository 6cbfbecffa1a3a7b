"""What an operator watches: metrics for Prometheus, and the entries of the log."""
