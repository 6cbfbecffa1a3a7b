"""Run a straggler on a second pilot. The duplicate cannot change its task until it has taken over the grant."""
