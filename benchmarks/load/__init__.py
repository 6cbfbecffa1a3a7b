"""Simulated pilots that load a real broker over real sockets."""
