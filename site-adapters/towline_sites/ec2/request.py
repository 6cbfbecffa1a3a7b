"""The parameters of RunInstances."""

from dataclasses import replace

from towline_core.errors import InputError
from towline_core.site import Shape, SiteSpec
from towline_sites.adapter import Launch
from towline_sites.cloud.checks import Options
from towline_sites.ec2.api import Record
from towline_sites.ec2.catalog import Catalog
from towline_sites.ec2.options import VOCABULARY
from towline_sites.ec2.user_data import user_data

TAG_KEY = "towline"
_LEAST_SPOT_PRICE = 0.001


def run_request(spec: SiteSpec, launch: Launch, catalog: Catalog) -> Record:
    shape, options = launch.shape, VOCABULARY.of_shape(spec, launch.shape)
    tags = [{"Key": key, "Value": launch.tag} for key in ("Name", TAG_KEY)]
    if options.get("spot"):
        launch = replace(launch, pilot_args=[*launch.pilot_args, "--cloud=ec2"])
    request = {
        "MinCount": 1,
        "MaxCount": 1,
        "ClientToken": launch.tag,
        "UserData": user_data(spec, launch, options.get("root_setup", "")),
        "InstanceInitiatedShutdownBehavior": "terminate",
        "MetadataOptions": {"HttpTokens": "required", "HttpEndpoint": "enabled"},
        "TagSpecifications": [{"ResourceType": kind, "Tags": tags} for kind in ("instance", "volume")],
        **_market(shape, options),
        **_placement(options),
    }
    instance_type, image = catalog.choose(shape, options)
    return request | {"InstanceType": instance_type, "ImageId": image["ImageId"], **_root_disk(image, options)}


def _market(shape: Shape, options: Options) -> Record:
    if options.get("spot"):
        if shape.reservation:
            raise InputError("a spot instance cannot use a reservation", fix="Set the shape's option spot = false.")
        spot = {"SpotInstanceType": "one-time", "InstanceInterruptionBehavior": "terminate", **_max_price(shape)}
        return {"InstanceMarketOptions": {"MarketType": "spot", "SpotOptions": spot}}
    if shape.reservation:
        target = {"CapacityReservationTarget": {"CapacityReservationId": shape.reservation}}
        return {"CapacityReservationSpecification": target}
    return {}


def _max_price(shape: Shape) -> Record:
    if shape.price is None:
        return {}
    if shape.price <= _LEAST_SPOT_PRICE:
        raise InputError(f"EC2 takes no spot price of {_LEAST_SPOT_PRICE} dollars or less", fix="Raise price.")
    return {"MaxPrice": str(shape.price)}


def _placement(options: Options) -> Record:
    template = options.get("launch_template")
    parameters = {
        "SubnetId": options.get("subnet"),
        "SecurityGroupIds": options.get("security_groups"),
        "LaunchTemplate": template and {"LaunchTemplateName": template},
    }
    return {name: value for name, value in parameters.items() if value}


def _root_disk(image: Record, options: Options) -> Record:
    """An image may ask for its disk to be kept, which would go on costing."""
    if "launch_template" in options and "disk" not in options:
        return {}
    device = image["RootDeviceName"]
    least = next(each["Ebs"]["VolumeSize"] for each in image["BlockDeviceMappings"] if each["DeviceName"] == device)
    disk = {"VolumeSize": max(options.get("disk", 0), least), "DeleteOnTermination": True}
    return {"BlockDeviceMappings": [{"DeviceName": device, "Ebs": disk}]}
