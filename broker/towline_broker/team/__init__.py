"""Several brokers and workers on one PostgreSQL store. Their jobs take turns, so each finds what the last one left."""
