"""The attributes that a policy expression can read. Any other is undefined, so its rule would never fire."""

ALWAYS = (
    *("Owner", "ClusterId", "ProcId", "QDate", "JobPrio", "JobUniverse", "WantContainer", "CurrentTime"),
    *("RequestCpus", "RequestMemory", "RequestDisk", "RequestGpus", "JobMaxRetries", "JobSuccessExitCode"),
    *("JobStatus", "EnteredCurrentStatus", "JobStartDate", "JobCurrentStartDate", "JobCurrentStartExecutingDate"),
    *("NumJobStarts", "NumShadowStarts", "JobRunCount", "NumJobCompletions", "NumHolds", "NumSystemHolds"),
    *("HoldReason", "HoldReasonCode", "HoldReasonSubCode", "RemoteWallClockTime"),
    *("ExitBySignal", "ExitCode", "ExitStatus", "ExitSignal"),
)
AFTER_AN_ATTEMPT = ("MemoryUsage", "ResidentSetSize", "DiskUsage", "RemoteUserCpu")
