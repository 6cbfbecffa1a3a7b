"""The EC2 adapter against moto, and the user data that it submits."""

import re
import ssl
from contextlib import closing
from dataclasses import replace

import pytest

from support.commands import eventually, lines_of
from support.ec2 import Machine, parameters
from support.front import Server
from support.ssh import free_port
from towline_broker.certificate import own_certificate
from towline_core.errors import InputError
from towline_core.site import Shape
from towline_sites import SiteError
from towline_sites.adapter import FullError, LoginError, OutageError
from towline_wire.units import GB

pytestmark = [pytest.mark.components, pytest.mark.usefixtures("region")]

SMALL = Shape(1, 600)
NO_INSTANCES = 200, b"<DescribeInstancesResponse><reservationSet/></DescribeInstancesResponse>"


@pytest.fixture
def kind():
    return "ec2"


@pytest.fixture
def asked(site, served, region):
    """Submits a shape without booting it, and gives the parameters that EC2 received."""
    region.boots = False

    def submit(shape, **keys):
        site(shape, **keys).submit(served.launch(shape))
        return parameters(region.front.requests[-1][1])

    return submit


@pytest.fixture
def machine(site, served, region, open_folder):
    """Gives a machine that holds the user data of a new instance, and has not been started."""
    region.boots = False

    def make(launch=None, **keys):
        instance_id = site(**keys).submit(launch or served.launch(SMALL))
        return Machine(open_folder / instance_id, region.user_data(instance_id))

    return make


def refusal(status, code):
    error = f"<Error><Code>{code}</Code><Message>as EC2 puts it</Message></Error>"
    return lambda *_: (status, f"<Response><Errors>{error}</Errors></Response>".encode())


def image_of(region, request):
    return region.call("describe_images", ImageIds=[request["ImageId"]])["Images"][0]


def test_the_least_site_file_gets_an_instance_that_ends_itself(asked, region):
    request = asked(Shape(2, 600))
    assert re.fullmatch(r"al2023-ami-2023.*x86_64", image_of(region, request)["Name"])
    assert request["InstanceInitiatedShutdownBehavior"] == "terminate"
    assert request["MetadataOptions.HttpTokens"] == "required"
    assert request["BlockDeviceMapping.1.Ebs.DeleteOnTermination"] == "true"
    [instance] = region.instances()
    assert instance["InstanceType"] == "c5a.large" and "InstanceLifecycle" not in instance
    assert {tag["Value"] for tag in instance["Tags"]} == {request["ClientToken"]}


@pytest.mark.thorough
def test_the_smallest_type_that_fits_is_taken(asked, region):
    assert asked(Shape(3, 600, memory=20 * GB))["InstanceType"] == "r5a.xlarge"
    on_arm = asked(Shape(6, 600), options={"instance_type": "c7g.*"})
    assert (on_arm["InstanceType"], image_of(region, on_arm)["Architecture"]) == ("c7g.2xlarge", "arm64")
    image = asked(SMALL)["ImageId"]
    assert asked(Shape(1, 600, gpus=1), options={"image": image})["InstanceType"] == "g4dn.xlarge"


def test_a_spot_instance_costs_at_most_its_price(asked, region):
    request = asked(replace(SMALL, price=0.05), options={"spot": True})
    assert request["InstanceMarketOptions.SpotOptions.MaxPrice"] == "0.05"
    assert request["InstanceMarketOptions.SpotOptions.SpotInstanceType"] == "one-time"
    assert region.instances()[0]["InstanceLifecycle"] == "spot"


def test_options_and_a_reservation_are_passed_on(asked, region):
    subnet = region.call("describe_subnets")["Subnets"][0]["SubnetId"]
    group = region.call("describe_security_groups")["SecurityGroups"][0]["GroupId"]
    region.call("create_launch_template", LaunchTemplateName="lab", LaunchTemplateData={"KeyName": "mine"})
    options = {"spot": True, "subnet": subnet, "security_groups": [group], "launch_template": "lab"}
    request = asked(replace(SMALL, reservation="cr-1", options={"spot": False, "disk": "0.5TB"}), options=options)
    assert {
        "SubnetId": subnet,
        "SecurityGroupId.1": group,
        "LaunchTemplate.LaunchTemplateName": "lab",
        "BlockDeviceMapping.1.Ebs.VolumeSize": "512",
        "CapacityReservationSpecification.CapacityReservationTarget.CapacityReservationId": "cr-1",
    }.items() <= request.items()
    assert "InstanceMarketOptions.MarketType" not in request


@pytest.mark.parametrize(
    ("options", "shape", "complaint"),
    [
        ({"instancetype": "x"}, {}, "unknown option 'instancetype' for EC2\nDid you mean instance_type?"),
        ({"spot": "yes"}, {}, "spot must be true or false"),
        ({"disk": 100}, {}, "disk must be a size in GB"),
        ({"security_groups": "sg-1"}, {}, "security_groups must be a list"),
        ({"image": "ami-00"}, {}, "the region has no image ami-00"),
        ({"instance_type": "c5.large"}, {"cpus": 4}, "shape 1 of site lab .* no on-demand instance type c5.large"),
        ({"instance_type": "g4dn.*"}, {"gpus": 1}, "no image Deep Learning.*\nName one in the option image"),
        ({"spot": True}, {"reservation": "cr-1"}, "a spot instance cannot use a reservation"),
        ({"spot": True}, {"price": 0.0}, "no spot price of 0.001 dollars or less"),
        ({"root_setup": "#" * 16_000}, {}, r"setup is \d+ bytes too long for EC2's user data"),
        ({}, {"options": {"region": "eu-west-1"}}, "region is for the whole site"),
        ({}, {"qos": "spot"}, "qos means nothing to EC2\n.*spot = true"),
    ],
)
def test_mistakes_are_refused_with_their_fix(site, options, shape, complaint):
    with pytest.raises(InputError, match=complaint):
        site(replace(SMALL, **shape), options=options).check()


def test_a_check_starts_nothing_leaves_4_kb_for_setup_and_passes_on_a_refusal(site, region):
    adapter = site(setup="#" * 4096)
    adapter.check()
    assert region.instances() == []
    region.front.spoil("RunInstances", refusal(400, "InvalidSubnetID.NotFound"))
    with pytest.raises(InputError, match=r"InvalidSubnetID\.NotFound: as EC2 puts it"):
        adapter.check()
    region.front.spoil("RunInstances", refusal(403, "UnauthorizedOperation"))
    with pytest.raises(SiteError, match="Ask for the IAM policy"):
        adapter.check()


@pytest.mark.parametrize(
    ("status", "code", "error", "uncertain"),
    [
        (500, "InsufficientInstanceCapacity", FullError, False),
        (400, "VcpuLimitExceeded", FullError, False),
        (400, "SpotMaxPriceTooLow", FullError, False),
        (401, "AuthFailure", LoginError, False),
        (503, "RequestLimitExceeded", OutageError, False),
        (500, "InternalError", OutageError, True),
    ],
)
def test_a_failed_submission_is_quoted_and_not_repeated(site, served, region, status, code, error, uncertain):
    region.front.spoil("RunInstances", refusal(status, code))
    with pytest.raises(error, match=f"{code}: as EC2 puts it") as raised:
        site(options={"instance_type": "c5.large"}).submit(served.launch(SMALL))
    assert raised.value.uncertain == uncertain
    assert [name for name, _ in region.front.requests].count("RunInstances") == 1


def test_missing_settings_name_their_fix(site, monkeypatch):
    with pytest.raises(LoginError, match=r"profile \(absent\) could not be found"):
        site(options={"profile": "absent"}).check()
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    with pytest.raises(SiteError, match="no AWS region is set\nAdd region"):
        site().check()
    assert site(options={"region": "us-east-1"}).poll() == {}


def test_a_new_instance_counts_while_listings_lack_it(site, served, region):
    region.boots = False
    adapter, launch = site(), served.launch(SMALL)
    instance_id = adapter.submit(launch)
    region.front.spoil("DescribeInstances", lambda *_: NO_INSTANCES)
    assert (adapter.poll()[launch.tag].id, adapter.poll()[launch.tag].state) == (instance_id, "pending")
    region.front.mend()
    adapter.cancel([instance_id])
    assert adapter.poll() == {}


def test_a_stopped_instance_still_counts_and_a_strangers_is_left_alone(asked, site, region):
    image = asked(SMALL)["ImageId"]
    [ours] = region.instances()
    region.call("stop_instances", InstanceIds=[ours["InstanceId"]])
    [theirs] = region.call("run_instances", ImageId=image, MinCount=1, MaxCount=1)["Instances"]
    assert [(job.state, job.reason) for job in site().poll().values()] == [("unknown", "stopped")]
    site().cancel([ours["InstanceId"], theirs["InstanceId"]])
    assert site().poll() == {}
    assert [instance["InstanceId"] for instance in region.instances()] == [theirs["InstanceId"]]


def test_a_listing_has_every_page_or_fails(asked, site, region):
    def in_small_pages(request, forward):
        return forward(replace(request, body=request.body.replace(b"MaxResults=1000", b"MaxResults=1")))

    def only_the_first(request, forward):
        return refusal(503, "Unavailable")() if "NextToken" in parameters(request) else in_small_pages(request, forward)

    tags = {asked(SMALL, options={"instance_type": "c5.large"})["ClientToken"] for _ in range(2)}
    region.front.spoil("DescribeInstances", in_small_pages)
    assert site().poll().keys() == tags
    region.front.spoil("DescribeInstances", only_the_first)
    with pytest.raises(SiteError, match="Unavailable"):
        site().poll()


def test_an_instance_sets_its_timer_first_runs_the_job_as_a_user_and_powers_off(machine, served):
    instance = machine(served.launch(Shape(1, 601)), options={"root_setup": "useradd marker; sleep 1"})
    assert instance.boot().wait() == 0
    timer, user, marker, service, end = instance.calls
    assert (timer, marker, end) == ("shutdown --poweroff +11", "useradd marker", "poweroff")
    assert user.endswith(" towline") and "--uid=towline" in service
    options = served.read("started")[0]["options"]
    assert options["--scratch"].startswith("/var/tmp/") and int(options["--walltime"]) <= 600


def test_an_instance_powers_off_after_a_reboot_but_a_copy_of_its_disk_does_not(machine):
    instance = machine()
    instance.boot().wait()
    (instance.folder / "calls").unlink()
    (instance.folder / "another").write_text("towline-of-another-allocation")
    assert instance.boot("another", "scripts/per-boot/towline").wait() == 0
    assert instance.calls == []
    instance.boot(script="scripts/per-boot/towline").wait()
    assert instance.calls == ["poweroff"]


def test_a_failing_root_setup_ends_the_instance_and_shows_why(site, served):
    adapter, launch = site(options={"root_setup": "no-such-installer R\necho too late"}), served.launch(SMALL)
    adapter.submit(launch)
    eventually(lambda: not adapter.poll())
    said = adapter.output(launch.tag).splitlines()
    assert said[0].endswith("no-such-installer: command not found")
    assert said[1] == "towline: root_setup failed with status 127"


def test_on_any_other_machine_the_user_data_only_runs_the_pilot(machine, served):
    elsewhere = machine(options={"root_setup": "useradd marker"})
    (elsewhere.folder / "another").write_text("towline-of-another-allocation")
    for start in (lambda: elsewhere.run("./user-data"), lambda: elsewhere.boot("another")):
        assert start().wait() == 0
    assert [line.split()[0] for line in lines_of(elsewhere.folder / "console")] == ["stand-in", "stand-in"]
    assert (elsewhere.calls, list((elsewhere.folder / "scripts").iterdir())) == ([], [])


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("towline_sites.cloud.script._PATIENCE", "0")


@pytest.mark.usefixtures("impatient")
def test_an_instance_whose_broker_has_vanished_powers_off(machine, served):
    served.url = f"http://127.0.0.1:{free_port()}"
    instance = machine()
    instance.boot().wait()
    assert instance.calls[-1] == "poweroff"
    assert f"cannot reach the broker at {served.url}" in instance.console


def test_fetching_the_pilot_is_tried_again_and_at_each_url(machine, served):
    answers = iter([lambda _: (503, b""), served.as_broker])
    with closing(Server(lambda request: next(answers)(request))) as broker:
        served.url = broker.url
        assert machine(served.launch(SMALL, args=[f"--url=http://127.0.0.1:{free_port()}"])).boot().wait() == 0
    assert served.read("started")[0]["token"] == "secret-token\n"


@pytest.mark.usefixtures("impatient")
@pytest.mark.thorough
def test_the_token_goes_only_to_the_pinned_certificate(machine, served, tmp_path):
    certificate, seen = own_certificate(tmp_path / "certificate.pem", "broker"), []
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate.path, certificate.key)
    with closing(Server(lambda request: seen.append(request) or served.as_broker(request), tls)) as broker:
        served.url = broker.url
        for args, complaint in (([f"--pin={'0' * 64}"], "not the pinned one"), ([], "CERTIFICATE_VERIFY_FAILED")):
            misled = machine(served.launch(SMALL, args=args))
            misled.boot().wait()
            assert complaint in misled.console and seen == []
        assert machine(served.launch(SMALL, args=[f"--pin={certificate.pin()}"])).boot().wait() == 0
        assert len(seen) == 1
