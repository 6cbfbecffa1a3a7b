"""What history says of each site and shape, and how work is steered by it."""
