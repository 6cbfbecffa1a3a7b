"""Where the packages are put together: the personal broker, local pilots and the follower."""
