"""What runs on nodes. It travels with the calls, and imports only itself, cloudpickle and the standard library."""
