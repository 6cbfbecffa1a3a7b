import pytest


@pytest.mark.parametrize(
    ("lines", "warning"),
    [
        (
            "request_memroy = 4GB",
            "request_memroy is not a key, and no $(request_memroy) reads it. Did you mean request_m",
        ),
        ("request_gpu = 1", "Did you mean request_gpus?"),
        ("transfer_input_file = a", "Did you mean transfer_input_files?"),
        ("output = $(Proces).out", "$(Proces) is not defined here, so it expands to nothing. Did you mean process?"),
        ("output = $ENV(NONE)", "gives the word UNDEFINED"),
        ("output = $(a:x-y)", "'$(a:x-y)' is left as it is"),
        ("output = $Fn($(a))\na = x.txt", "Did you mean $Fn(a)?"),
        ("output = out # log", "part of the value"),
        ("notification = Always", "notification is ignored: Towline sends no mail"),
        ("ec2_ami_id = x", "ec2_ami_id is ignored"),
        ("retry_request_disk = 8GB", "retry_request_disk is ignored"),
        ("machine_count = 4", "has no effect without universe = parallel"),
        ("request_disk = 2GB, 8GB", "only the first size is used"),
        ("transfer_checkpoint_files = state", "has no effect without checkpoint_exit_code"),
        ("gpus_minimum_memory = 1GB", "has no effect without request_gpus"),
        ("require_gpus = ECCEnabled\nrequest_gpus = 1", "pilots do not describe a GPU's ECCEnabled"),
        ("request_fpga = 1", "its use is not counted"),
        ("requirements = regex(1, 2)", "there is no function regex"),
        ('requirements = regexp("^(?!gpu)", Machine)', "RE2 cannot run"),
        ("on_exit_remove = ExitCod == 0", "no attribute ExitCod, so it is undefined. Did you mean ExitCode?"),
        ("periodic_hold = MemoryUsage > Limit\n+Limit = 1", "MemoryUsage is not known while a task runs"),
        ("RequestCpus = 1\nrequest_cpus = 2", "RequestCpus is ignored, since request_cpus is set"),
        ('sites = A\n+DESIRED_Sites = "$(sites)"', "so it is a plain macro"),
        ("transfer_executable = no", "'no' means true"),
        ("warning : look out", "look out"),
    ],
)
def test_one_warning_names_the_line(folder, lines, warning):
    bundle = folder.read(f"{lines}\nqueue\nqueue")
    (given,) = bundle.warnings
    assert given.startswith("job.sub:2: ")
    assert warning in given
    assert not bundle.refusals


def test_what_asks_for_nothing_draws_no_warning(folder):
    lines = "notification = Never\nstream_output = false\nimage_size = 4\nouput = x\narguments = $(ouput) $(opt:)"
    assert folder.read(f"{lines}\nwhen_to_transfer_output = on_exit\nqueue").warnings == []


def test_a_macro_may_have_the_name_of_a_keys_other_spelling(folder):
    assert folder.read("env = x\nenvironment = A=1\noutput = $(env)\nqueue").warnings == []


def test_a_line_after_the_last_queue_statement_is_named(folder):
    assert folder.read("queue\noutput = x").warnings == [
        "job.sub:3: output has no effect, since no queue statement follows it"
    ]


def test_a_second_executable_does_not_restart_the_count(folder):
    bundle = folder.read("arguments = $(Process)\nqueue\nexecutable = other\nqueue")
    assert bundle.parts[1].template["args"] == ["1"]
    assert "job.sub:4: HTCondor would start a new cluster" in bundle.warnings[0]


@pytest.mark.parametrize(
    "lines",
    [
        "universe = parallel",
        "universe = local",
        "mpi_ranks_per_node = 2",
        "checkpoint_exit_code = 0",
        "checkpoint_signal = SIGUSR1",
        "deferral_time = 1",
        "output_destination = file:///x\nshould_transfer_files = NO",
        '+Args = "x"',
        '+SingularityImage = Old ? "a" : "b"',
        "transfer_input_files = a\nshould_transfer_files = NO",
    ],
)
def test_what_would_change_the_results_expands_but_must_not_run(folder, lines):
    bundle = folder.read(f"{lines}\nqueue\nqueue")
    (refusal,) = bundle.refusals
    assert (bundle.count, refusal.place.line) == (2, 2)
    assert refusal.fix
