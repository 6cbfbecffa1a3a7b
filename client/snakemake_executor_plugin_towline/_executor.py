"""Snakemake's side. It calls `run_jobs` on its main thread, and `check_active_jobs` on another."""

import asyncio
import shlex
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor
from snakemake_interface_executor_plugins.settings import DeploymentMethod, SharedFSUsage

from snakemake_executor_plugin_towline._needs import needs_of
from towline_core.errors import TowlineError

if TYPE_CHECKING:
    from snakemake_executor_plugin_towline._tasks import JobTasks

_PAUSE_SECONDS = 0.1


class Executor(RemoteExecutor):  # type: ignore[misc]
    _tasks: "JobTasks | None" = None  # until the first job, so that a workflow of local rules needs no broker

    def __post_init__(self) -> None:
        if self.workflow.remote_execution_settings.immediate_submit:
            raise WorkflowError("Towline's executor cannot use --immediate-submit. Leave it out.")
        if not {SharedFSUsage.INPUT_OUTPUT, SharedFSUsage.SOURCES} <= self.workflow.storage_settings.shared_fs_usage:
            raise WorkflowError(
                "Towline runs jobs in the workflow's folder, which the nodes must share. "
                "Include input-output and sources in --shared-fs-usage."
            )

    def run_job(self, job: Any) -> None:
        self.run_jobs([job])

    def run_jobs(self, jobs: list[Any]) -> None:
        tasks = self._tasks or self._open()
        has_containers = DeploymentMethod.APPTAINER in self.workflow.deployment_settings.deployment_method
        described = []
        for job in jobs:
            self.run_job_pre(job)
            try:
                described.append((job, needs_of(job, has_containers), self._command(job)))
            except TowlineError as error:
                self._refuse(job, error)
        for (job, _, _), outcome in zip(described, tasks.submit(described), strict=True):
            if isinstance(outcome, TowlineError):
                self._refuse(job, outcome)
            else:
                name = f"{tasks.number}.{outcome}"
                self.logger.info(f"Job {job.jobid} is Towline's task {name}.")
                self.report_job_submission(SubmittedJobInfo(job, name, {"index": outcome}))

    async def check_active_jobs(self, active_jobs: list[SubmittedJobInfo]) -> AsyncIterator[SubmittedJobInfo]:
        if not (active_jobs and self._tasks):
            return
        ended = self._tasks.ended({info.aux["index"]: info.job for info in active_jobs})
        for info in active_jobs:
            if info.aux["index"] not in ended:
                yield info
            elif failure := ended[info.aux["index"]]:
                self.report_job_error(info, failure, aux_logs=[self._tasks.log_of(info.job)])
            else:
                self.report_job_success(info)

    async def sleep(self) -> None:
        """The broker answers when a task ends, so there is no scheduler to spare."""
        await asyncio.sleep(_PAUSE_SECONDS)

    def print_job_error(self, job_info: SubmittedJobInfo, msg: str | None = None, **details: Any) -> None:
        """The base class would send the reader to a cluster's log, for what `msg` already holds."""
        if job_info.external_jobid:
            details["external_jobid"] = job_info.external_jobid
        job_info.job.log_error(msg, **details)
        if job_info.job.is_group():  # whose report leaves the message out
            self.logger.error(msg)

    def cancel_jobs(self, active_jobs: list[SubmittedJobInfo]) -> None:
        """All of the bundle, since the list lacks jobs that are being submitted or checked."""
        if self._tasks:
            self._tasks.cancel()

    def shutdown(self) -> None:
        super().shutdown()
        if tasks := self._tasks:
            self._tasks = None
            tasks.close()

    def _open(self) -> "JobTasks":
        # Every job starts Snakemake again, and should not pay for loading the client.
        from snakemake_executor_plugin_towline._tasks import JobTasks

        try:
            self._tasks = JobTasks(self.envvars(), self.logger.warning)
        except TowlineError as error:
            raise WorkflowError(f"Towline: {error}") from None
        self.logger.info(f"The jobs are Towline's bundle {self._tasks.number}.")
        return self._tasks

    def _command(self, job: Any) -> str:
        if self.is_default_jobscript:
            return str(self.format_job_exec(job))
        script = self.get_jobscript(job)
        self.write_jobscript(job, script)
        return shlex.quote(script)

    def _refuse(self, job: Any, error: TowlineError) -> None:
        self.report_job_error(SubmittedJobInfo(job), f"Towline could not take the job: {error}")
