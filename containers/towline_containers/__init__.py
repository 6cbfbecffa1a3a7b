"""Container runtimes. What nodes import needs only the standard library of Python 3.9, and imports on Windows too."""

from towline_containers.base import ContainerError
from towline_containers.image import Image
from towline_containers.registry.client import ImageRefusedError, RegistryUnreachableError
from towline_containers.registry.credentials import Credentials, find_credentials
from towline_containers.registry.pinning import pin
from towline_containers.runtime import Runtime, find_runtime

__all__ = [
    "ContainerError",
    "Credentials",
    "Image",
    "ImageRefusedError",
    "RegistryUnreachableError",
    "Runtime",
    "find_credentials",
    "find_runtime",
    "pin",
]
