"""Each site's forecast: where it comes from, how it is kept, and what is said of it."""
