"""Amazon EC2, where each allocation is an instance that ends itself."""

from towline_sites.ec2.adapter import Ec2Adapter

__all__ = ["Ec2Adapter"]
