"""Every key that HTCondor or Towline knows, and what becomes of it here."""

POLICY_KEYS = (
    "retry_until",
    "on_exit_remove",
    "on_exit_hold",
    "on_exit_hold_reason",
    "on_exit_hold_subcode",
    "periodic_hold",
    "periodic_hold_reason",
    "periodic_hold_subcode",
    "periodic_release",
    "periodic_remove",
)

# Ours, but such plain words that a file written for HTCondor may use them as macros.
PLAIN_WORDS = ("setup", "sites", "optimize", "secrets")

_HONOURED = """
    arguments batch_name concurrency_limits container_image docker_image environment error executable expected_runtime
    getenv gpus_maximum_capability gpus_minimum_capability gpus_minimum_memory gpus_minimum_runtime hold initialdir
    input log max_materialize max_retries mpi_ranks on_finish output preserve_relative_paths priority rank
    request_cpus request_disk request_gpus request_memory require_gpus requirements shell should_transfer_files sites
    success_exit_code transfer_container transfer_executable transfer_input_files transfer_output_files
    transfer_output_remaps universe when_to_transfer_output
    allowed_execute_duration allowed_job_duration aws_access_key_id_file aws_region aws_secret_access_key_file
    machine_count mpi_ranks_per_node output_destination retry_request_memory retry_request_memory_increase
    retry_request_memory_max setup transfer_plugins
    checkpoint_exit_code checkpoint_interval checkpoint_signal hold_after_failures job_max_vacate_time kill_sig secrets
    duplicate_stragglers transfer_checkpoint_files
    finish_by optimize
"""
HONOURED = (*_HONOURED.split(), *POLICY_KEYS)

# HTCondor takes most keys under the name of their job attribute too, and `+Attribute` beats the key.
_ATTRIBUTES = {
    "batch_name": "jobbatchname",
    "checkpoint_exit_code": "successcheckpointexitcode",
    "checkpoint_signal": "checkpointsig",
    "concurrency_limits": "concurrencylimits",
    "container_image": "containerimage",
    "docker_image": "dockerimage",
    "job_max_vacate_time": "jobmaxvacatetime",
    "kill_sig": "killsig",
    "max_retries": "jobmaxretries",
    "priority": "jobprio",
    "rank": "rank",
    "requirements": "requirements",
    **{key: key.replace("_", "") for key in ("request_cpus", "request_disk", "request_gpus", "request_memory")},
    **{key: key.replace("_", "") for key in ("require_gpus", *POLICY_KEYS[1:])},
}
_OTHER_NAMES = {
    "arguments": ("arguments2", "args"),
    "aws_access_key_id_file": ("s3_access_key_id_file",),
    "aws_secret_access_key_file": ("s3_secret_access_key_file",),
    "environment": ("environment2", "env"),
    "error": ("stderr",),
    "executable": ("cmd",),
    "getenv": ("get_env",),
    "initialdir": ("iwd", "initial_dir", "job_iwd"),
    "input": ("stdin",),
    "job_max_vacate_time": ("kill_sig_timeout", "killsigtimeout"),
    "log": ("userlog",),
    "machine_count": ("node_count", "nodecount"),
    "max_materialize": ("jobmaterializelimit",),
    "output": ("stdout",),
    "preserve_relative_paths": ("preserverelativepaths",),
    "priority": ("prio",),
    "rank": ("preferences",),
    "should_transfer_files": ("shouldtransferfiles",),
    "success_exit_code": ("jobsuccessexitcode",),
    "transfer_checkpoint_files": ("transfercheckpoint", "my.transfercheckpoint"),
    "transfer_executable": ("transferexecutable",),
    "transfer_input_files": ("transferinputfiles",),
    "transfer_output_files": ("transferoutputfiles", "my.transferoutput"),
    "transfer_output_remaps": ("transferoutputremaps",),
    "universe": ("jobuniverse",),
    "when_to_transfer_output": ("whentotransferoutput",),
}


def _spellings(key: str) -> tuple[str, ...]:
    attribute = _ATTRIBUTES.get(key)
    names = (f"my.{attribute}", key, attribute) if attribute else (key,)
    return tuple(dict.fromkeys((*names, *_OTHER_NAMES.get(key, ()))))


SPELLINGS = {key: _spellings(key) for key in HONOURED}  # the first that is set counts
ALL_SPELLINGS = frozenset(name for names in SPELLINGS.values() for name in names)


def _table(*groups: tuple[str, str]) -> dict[str, str]:
    return {key: reason for keys, reason in groups for key in keys.split()}


# These ask for nothing that Towline would do differently.
HARMLESS = frozenset(
    """
    allow_arguments_v1 allow_environment_v1 buffer_block_size buffer_files buffer_size container_is_common
    copy_to_spool description disk_usage erase_output_and_error_on_restart image_size interactive_args
    interactive_executable job_lease_duration keep_claim_idle leave_in_queue materialize_max_idle max_idle
    memory_usage skip_filechecks want_io_proxy want_job_networking want_remote_io
    """.split()  # noqa: SIM905
)

# Tasks give the same results without these. Each has the reason that the warning gives.
IGNORED = _table(
    ("notification notify_user email_attributes", "Towline sends no mail; on_finish can run a command that does"),
    ("stream_output stream_error stream_input", "streams come back when a task ends"),
    ("accounting_group accounting_group_user project_name nice_user", "usage counts against your Towline user"),
    (
        "transfer_input transfer_output transfer_error",
        "standard streams are always transferred, unless should_transfer_files = NO",
    ),
    (
        "log_xml ulog_execute_attrs dagman_log dagman_job_id job_ad_information_attrs submit_event_notes "
        "submit_event_user_notes submit_event_notes_attrs starter_debug starter_log manifest manifest_dir",
        "the only record kept is the plain event log that `log` names",
    ),
    (
        "remove_kill_sig hold_kill_sig want_graceful_removal",
        "a task gets its kill_sig and its job_max_vacate_time, whatever it is stopped for",
    ),
    ("max_job_retirement_time periodic_vacate on_evict_checks", "the site decides when a task is evicted"),
    (
        "docker_network_type docker_pull_policy docker_send_credentials container_service_names mount_under_scratch",
        "containers run with the node's network and the pilot's own settings",
    ),
    ("retry_request_disk", "a task keeps the disk request that it was given; raise that, or use `towline edit`"),
    ("checkpoint_destination", "the broker keeps the checkpoints"),
    ("max_transfer_input_mb max_transfer_output_mb", "transfers are not limited by task"),
    ("core_size coresize stack_size", "a task has its node's limits"),
    (
        "encrypt_input_files encrypt_output_files dont_encrypt_input_files dont_encrypt_output_files",
        "all files travel over the broker's connection, which uses TLS off loopback",
    ),
    ("run_as_owner load_profile primary_unix_group", "the site decides which account runs a task"),
    (
        "x509userproxy use_x509userproxy use_scitokens use_scitoken scitokens_file use_oauth_services useoauthservices "
        "send_credential delegate_job_gsi_credentials_lifetime gs_access_key_id_file gs_secret_access_key_file",
        "no such credential is sent with a task; name its file in secrets or transfer_input_files",
    ),
    ("cuda_version", "use gpus_minimum_runtime"),
    ("request_gpu_memory request_gpus_memory", "use gpus_minimum_memory"),
    (
        "batch_id jobset job_machine_attrs job_machine_attrs_history_length match_list_length next_job_start_delay "
        "want_ads skip_if_dataflow compress_files fetch_files append_files local_files file_remaps rendezvousdir "
        "remote_initialdir parallel_script_shadow parallel_script_starter exit_requirements",
        "Towline has nothing like it",
    ),
    (
        "grid_resource batch_queue batch_project batch_runtime batch_extra_submit_args jar_files java_vm_args "
        "java_vm_arguments java_vm_arguments2",
        "it belongs to a universe that Towline does not have",
    ),
)
IGNORED_FAMILIES = ("arc_", "azure_", "cloud_label_", "ec2_", "gce_", "remote_", "tool_daemon_", "vm_", "xen_")

# Tasks would give other results without these. Each has the fix that the error gives.
REFUSED = _table(
    ("output_directory", "Say where outputs go with transfer_output_remaps or initialdir."),
    ("public_input_files transfer_common_input", "List them in transfer_input_files: shared inputs travel once."),
    ("docker_override_entrypoint container_target_dir", "Remove it, and name the program in `executable`."),
    ("concurrency_limits_expr", "Name the limits in concurrency_limits."),
    ("encrypt_execute_directory", "Remove it, or choose sites whose scratch space is encrypted."),
    ("noop_job noop_job_exit_code noop_job_exit_signal", "Leave these tasks out of the queue statement."),
    ("suspend_job_at_exec", "Remove it."),
    (
        "deferral_time deferral_window deferral_prep_time cron_minute cron_hour cron_day_of_month cron_month "
        "cron_day_of_week cron_window cron_prep_time",
        "Submit with hold = true and release the bundle when it is due, or submit from cron.",
    ),
)

# Under HTCondor, setting one of these attributes replaces what the key beside it says.
KEY_ATTRIBUTES = {
    "my.args": "arguments",
    "my.arguments": "arguments",
    "my.cmd": "executable",
    "my.env": "environment",
    "my.environment": "environment",
    "my.err": "error",
    "my.in": "input",
    "my.iwd": "initialdir",
    "my.out": "output",
    "my.transferinput": "transfer_input_files",
    "my.transferoutputremaps": "transfer_output_remaps",
}

KNOWN = (*HONOURED, *HARMLESS, *IGNORED, *REFUSED)
