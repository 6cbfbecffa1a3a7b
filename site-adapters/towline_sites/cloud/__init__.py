"""What the adapters for Kubernetes and EC2 share."""
