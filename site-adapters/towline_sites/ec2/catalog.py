"""Choose the instance type and the image for a shape."""

import re
from functools import cache

from towline_core.errors import InputError
from towline_core.site import Shape
from towline_sites.cloud.checks import Options
from towline_sites.ec2.api import Api, Record
from towline_wire.units import MB

# Burstable types are throttled or cost extra under steady load, and the other families sell disks or accelerators.
_PLAIN_FAMILIES = re.compile(r"[cmrgp]\d")
_AMAZON_LINUX = "al2023-ami-2023.*"
_AMAZON_LINUX_WITH_DRIVER = "Deep Learning*Base OSS Nvidia Driver GPU AMI (Amazon Linux 2023)*"


class Catalog:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._types = cache(self._list_types)

    def choose(self, shape: Shape, options: Options) -> tuple[str, Record]:
        """The smallest type that fits, and an image that runs on it."""
        image = self._given_image(options["image"]) if "image" in options else None
        pattern = options.get("instance_type")
        architectures = [image["Architecture"]] if image else ["x86_64", "arm64"] if pattern else ["x86_64"]
        market = "spot" if options.get("spot") else "on-demand"
        fitting = [
            each
            for each in self._types(pattern)
            if _fits(each, shape) and market in each["SupportedUsageClasses"] and _architecture(each) in architectures
        ]
        if not fitting:
            named = f" {pattern}" if pattern else ""
            cause = (
                f"the region has no {market} instance type{named} with all of that, for {' or '.join(architectures)}"
            )
            raise InputError(cause, fix="Lower cpus, memory or gpus, or set the option instance_type to one that fits.")
        smallest = min(fitting, key=lambda each: (_size(each), each["InstanceType"]))
        return smallest["InstanceType"], image or self._newest_image(shape, _architecture(smallest))

    def _list_types(self, pattern: str | None) -> list[Record]:
        if pattern:
            return self._api.describe("instance_types", "InstanceTypes", {"instance-type": [pattern]})
        filters = {"current-generation": ["true"], "bare-metal": ["false"]}
        types = self._api.describe("instance_types", "InstanceTypes", filters)
        return [each for each in types if _PLAIN_FAMILIES.match(each["InstanceType"])]

    def _given_image(self, image_id: str) -> Record:
        for image in self._api.describe("images", "Images", {"image-id": [image_id]}, IncludeDeprecated=True):
            return image
        raise InputError(f"the region has no image {image_id}", fix="An image's id differs by region. Check both.")

    def _newest_image(self, shape: Shape, architecture: str) -> Record:
        name = _AMAZON_LINUX_WITH_DRIVER if shape.gpus else _AMAZON_LINUX
        filters = {"name": [name], "architecture": [architecture], "state": ["available"]}
        images = self._api.describe("images", "Images", filters, Owners=["amazon"])
        if not images:
            raise InputError(f"Amazon has no image {name} in this region", fix="Name one in the option image.")
        return max(images, key=lambda image: (image["CreationDate"], image["Name"]))


def _size(instance_type: Record) -> tuple[int, int, int]:
    """GPUs that the pilot can use, CPUs and bytes: the dearest first."""
    cards = instance_type.get("GpuInfo", {}).get("Gpus", [])
    gpus = sum(card["Count"] for card in cards if card["Manufacturer"] == "NVIDIA")
    return gpus, instance_type["VCpuInfo"]["DefaultVCpus"], instance_type["MemoryInfo"]["SizeInMiB"] * MB


def _fits(instance_type: Record, shape: Shape) -> bool:
    gpus, cpus, memory = _size(instance_type)
    return gpus >= shape.gpus and cpus >= shape.cpus and memory >= (shape.memory or 0)


def _architecture(instance_type: Record) -> str:
    """Old types list i386 beside x86_64."""
    return str(max(instance_type["ProcessorInfo"]["SupportedArchitectures"]))
