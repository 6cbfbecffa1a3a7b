"""`snakemake --executor towline`. Snakemake finds this package by its name, and imports it whenever it starts."""

from snakemake_interface_executor_plugins.settings import CommonSettings

from snakemake_executor_plugin_towline._executor import Executor

__all__ = ["Executor", "common_settings"]

common_settings = CommonSettings(
    non_local_exec=True,
    implies_no_shared_fs=False,
    job_deploy_sources=False,
    pass_envvar_declarations_to_cmd=False,  # they travel as secrets
    auto_deploy_default_storage_provider=False,
)
