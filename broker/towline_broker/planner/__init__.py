"""When, where and how fast flexible work should run. Plain functions of values and the time."""
