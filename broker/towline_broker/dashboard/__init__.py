"""The dashboard's files, and what only its pages ask of the store. Every read is bounded, since pages poll."""
