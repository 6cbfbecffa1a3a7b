"""What tasks and idle CPUs and GPUs draw, by the node's meters or by its owner's word."""
