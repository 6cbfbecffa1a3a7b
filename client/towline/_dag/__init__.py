"""Run a DAG as one bundle that grows. `towline_core.dag` has the rules; here are the processes, files and calls."""
