"""When a bundle is likely to finish, for `status`, `top`, the progress bar and the dashboard."""
