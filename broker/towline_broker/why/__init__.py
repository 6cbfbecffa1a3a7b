"""Why tasks wait or failed, in plain words, from the matcher itself."""
