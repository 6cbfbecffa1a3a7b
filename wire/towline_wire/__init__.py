"""What pilots and brokers share. Standard library only, and Python 3.9."""
