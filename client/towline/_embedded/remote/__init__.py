"""A personal broker on a site's login node. `installer`, `bridge` and `closer` run there, and the rest here."""
