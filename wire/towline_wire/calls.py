"""How a task hands function calls to a warm worker: a process that stays for the next such task of its bundle.

These files are in the task's folder. For each task the pilot writes ORDER and then a line to the pipe WAKE: a JSON
object of the task's own variables. The worker creates RESULTS, adds to it call by call, and writes a line to the pipe
DONE: the CPU seconds that it spent. It exits when WAKE is closed. Neither the pilot nor the broker reads ORDER or
RESULTS.
"""

PREFIX = ".towline-"  # also of the inputs that differ between the tasks of one worker
ORDER, RESULTS, WAKE, DONE = (PREFIX + name for name in ("order", "results", "wake", "done"))

# So long after it has created RESULTS, a worker starts no further call of that order. If it is still busy
# then, the pilot sends what RESULTS holds, if anything, as the task's checkpoint.
SLICE_SECONDS = 0.25
