"""The pilot, which runs tasks on one node. Standard library only, and Python 3.9."""
