"""Container runtimes. What nodes import needs only the standard library of Python 3.9."""
