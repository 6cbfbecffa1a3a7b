"""Who used how much, and when: written as the work goes, and summed for any span of time."""
