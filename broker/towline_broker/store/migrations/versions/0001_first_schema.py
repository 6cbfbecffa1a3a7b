"""The first schema."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _where(condition: str) -> dict[str, Any]:
    return {"sqlite_where": sa.text(condition), "postgresql_where": sa.text(condition)}


def upgrade() -> None:
    op.create_table(
        "addition",
        sa.Column("bundle_id", sa.Integer(), nullable=False),
        sa.Column("label", sa.String(), nullable=False),
        sa.Column("first", sa.Integer(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("bundle_id", "label"),
        sqlite_with_rowid=False,
    )
    op.create_index("addition_by_first", "addition", ["bundle_id", "first"])
    op.create_table(
        "allocation",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("site_id", sa.Integer(), nullable=False),
        sa.Column("tag", sa.String(), nullable=False),
        sa.Column("shape", sa.JSON(), nullable=False),
        sa.Column("walltime", sa.Float(), nullable=False),
        sa.Column("user", sa.String()),
        sa.Column("is_test", sa.Boolean(), nullable=False),
        sa.Column("cost", sa.Float(), nullable=False),
        sa.Column("job_id", sa.String()),
        sa.Column("state", sa.String(), nullable=False),
        sa.Column("reason", sa.String(), nullable=False),
        sa.Column("failed_at", sa.String()),
        sa.Column("output", sa.String()),
        sa.Column("retiring", sa.Boolean(), nullable=False),
        sa.Column("unwanted", sa.Float()),
        sa.Column("misses", sa.Integer(), nullable=False),
        sa.Column("pilots", sa.Integer(), nullable=False),
        sa.Column("worked", sa.Boolean(), nullable=False),
        sa.Column("created", sa.Float(), nullable=False),
        sa.Column("ended", sa.Float()),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("tag"),
        sqlite_autoincrement=True,
    )
    op.create_index("allocation_by_site", "allocation", ["site_id", "ended"])
    op.create_table(
        "attempt",
        sa.Column("bundle_id", sa.Integer(), nullable=False),
        sa.Column("idx", sa.Integer(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("started", sa.Float(), nullable=False),
        sa.Column("outcome", sa.String()),
        sa.Column("runtime", sa.Float()),
        sa.Column("exit_code", sa.Integer()),
        sa.Column("signal", sa.Integer()),
        sa.Column("cpu_time", sa.Float()),
        sa.Column("peak_memory", sa.BigInteger()),
        sa.Column("peak_disk", sa.BigInteger()),
        sa.Column("rank_memory", sa.JSON()),
        sa.Column("gpu_clock", sa.Integer()),
        sa.Column("clock_refusal", sa.String()),
        sa.Column("energy", sa.String()),
        sa.Column("outputs", sa.String()),
        sa.PrimaryKeyConstraint("bundle_id", "idx", "number"),
    )
    op.create_table(
        "audit_entry",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("time", sa.Float(), nullable=False),
        sa.Column("user_id", sa.Integer()),
        sa.Column("token_id", sa.Integer()),
        sa.Column("about_id", sa.Integer()),
        sa.Column("action", sa.String(), nullable=False),
        sa.Column("subject", sa.String(), nullable=False),
        sa.Column("details", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_audit_entry_about_id", "audit_entry", ["about_id"])
    op.create_index("ix_audit_entry_time", "audit_entry", ["time"])
    op.create_index("ix_audit_entry_token_id", "audit_entry", ["token_id"])
    op.create_index("ix_audit_entry_user_id", "audit_entry", ["user_id"])
    op.create_table(
        "blob",
        sa.Column("owner_id", sa.Integer(), nullable=False),
        sa.Column("digest", sa.String(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("data", sa.LargeBinary()),
        sa.Column("suffix", sa.String()),
        sa.PrimaryKeyConstraint("owner_id", "digest"),
    )
    op.create_table(
        "blob_use",
        sa.Column("bundle_id", sa.Integer(), nullable=False),
        sa.Column("idx", sa.Integer(), nullable=False),
        sa.Column("digest", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("bundle_id", "idx", "digest"),
        sqlite_with_rowid=False,
    )
    op.create_index("ix_blob_use_digest", "blob_use", ["digest"])
    op.create_table(
        "bundle",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("owner_id", sa.Integer(), nullable=False),
        sa.Column("key", sa.String(), nullable=False),
        sa.Column("name", sa.String()),
        sa.Column("touched", sa.Float(), nullable=False),
        sa.Column("published", sa.Boolean(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("has_streams", sa.Boolean(), nullable=False),
        sa.Column("has_log", sa.Boolean(), nullable=False),
        sa.Column("run_key", sa.String()),
        sa.Column("intake", sa.String()),
        sa.Column("paused", sa.Boolean(), nullable=False),
        sa.Column("concluded", sa.Boolean(), nullable=False),
        sa.Column("purged", sa.Float()),
        sa.Column("thinned", sa.Boolean(), nullable=False),
        sa.Column("emptied", sa.Boolean(), nullable=False),
        sa.Column("notes", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("bundle_by_key", "bundle", ["owner_id", "key"], unique=True)
    op.create_index("ix_bundle_intake", "bundle", ["intake"])
    op.create_index("ix_bundle_run_key", "bundle", ["run_key"])
    op.create_table(
        "checkpoint",
        sa.Column("bundle_id", sa.Integer(), nullable=False),
        sa.Column("idx", sa.Integer(), nullable=False),
        sa.Column("grant", sa.Integer(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("saved", sa.Float(), nullable=False),
        sa.Column("archives", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("bundle_id", "idx"),
    )
    op.create_table(
        "chunk",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("bundle_id", sa.Integer(), nullable=False),
        sa.Column("part_id", sa.Integer(), nullable=False),
        sa.Column("first", sa.Integer(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("rows", sa.JSON()),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("chunk_by_first", "chunk", ["bundle_id", "first"], unique=True)
    op.create_table(
        "claim",
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("holder", sa.String(), nullable=False),
        sa.Column("until", sa.Float(), nullable=False),
        sa.Column("details", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "concurrency_limit",
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("amount", sa.Float(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "consent",
        sa.Column("provider_id", sa.Integer(), nullable=False),
        sa.Column("user_id", sa.Integer(), nullable=False),
        sa.Column("token_id", sa.Integer(), nullable=False),
        sa.Column("given", sa.Float(), nullable=False),
        sa.PrimaryKeyConstraint("provider_id", "user_id"),
    )
    op.create_table(
        "dependency",
        sa.Column("bundle_id", sa.Integer(), nullable=False),
        sa.Column("parent_id", sa.Integer(), nullable=False),
        sa.Column("each", sa.Boolean(), nullable=False),
        sa.Column("takes_outputs", sa.Boolean(), nullable=False),
        sa.Column("met", sa.Boolean(), nullable=False),
        sa.Column("cursor", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("bundle_id", "parent_id"),
    )
    op.create_index("ix_dependency_parent_id", "dependency", ["parent_id"])
    op.create_table(
        "duplicate",
        sa.Column("bundle_id", sa.Integer(), nullable=False),
        sa.Column("idx", sa.Integer(), nullable=False),
        sa.Column("grant", sa.Integer(), nullable=False),
        sa.Column("group_id", sa.Integer(), nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("reason", sa.String(), nullable=False),
        sa.Column("pilot_id", sa.Integer(), nullable=False),
        sa.Column("holder_id", sa.Integer()),
        sa.Column("command", sa.JSON()),
        sa.Column("started", sa.Float()),
        sa.Column("called_off", sa.Boolean(), nullable=False),
        sa.Column("took_over", sa.Boolean(), nullable=False),
        sa.Column("result", sa.JSON()),
        sa.PrimaryKeyConstraint("bundle_id", "idx", "grant"),
    )
    op.create_index("ix_duplicate_holder_id", "duplicate", ["holder_id"])
    op.create_table(
        "event",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("bundle_id", sa.Integer(), nullable=False),
        sa.Column("idx", sa.Integer(), nullable=False),
        sa.Column("time", sa.Float(), nullable=False),
        sa.Column("cause", sa.Integer(), nullable=False),
        sa.Column("attempt", sa.Integer()),
        sa.Column("reason", sa.String()),
        sa.Column("hold_code", sa.Integer()),
        sa.Column("hold_subcode", sa.Integer()),
        sa.Column("delivered", sa.Integer()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("event_deliveries", "event", ["bundle_id", "id"], **_where("delivered IS NOT NULL"))
    is_ending = "(cause = 2 OR cause = 3 OR cause = 6 OR cause = 8)"
    op.create_index("event_endings", "event", ["bundle_id", "id"], **_where(is_ending))
    op.create_index("event_undelivered", "event", ["bundle_id", "id"], **_where("delivered = 0"))
    op.create_index("event_unusual", "event", ["bundle_id", "idx", "id"], **_where("cause > 2"))
    op.create_table(
        "forecast",
        sa.Column("site_id", sa.Integer(), nullable=False),
        sa.Column("reading", sa.JSON(), nullable=False),
        sa.Column("taken", sa.Float(), nullable=False),
        sa.Column("reader", sa.String()),
        sa.PrimaryKeyConstraint("site_id"),
    )
    op.create_table(
        "holding",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("allocation_id", sa.Integer()),
        sa.Column("holder_id", sa.Integer(), nullable=False),
        sa.Column("site", sa.String(), nullable=False),
        sa.Column("cpus", sa.Integer(), nullable=False),
        sa.Column("gpus", sa.Integer(), nullable=False),
        sa.Column("since", sa.Float(), nullable=False),
        sa.Column("listed", sa.Float(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("ix_holding_allocation_id", "holding", ["allocation_id"])
    op.create_table(
        "loose_blob",
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("upload", sa.String()),
        sa.Column("writer", sa.String()),
        sa.Column("due", sa.Float(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_index("ix_loose_blob_due", "loose_blob", ["due"])
    op.create_index("ix_loose_blob_upload", "loose_blob", ["upload"])
    op.create_table(
        "loss",
        sa.Column("bundle_id", sa.Integer(), nullable=False),
        sa.Column("idx", sa.Integer(), nullable=False),
        sa.Column("grant", sa.Integer(), nullable=False),
        sa.Column("ran", sa.Float(), nullable=False),
        sa.Column("deaths", sa.Integer(), nullable=False),
        sa.Column("strikes", sa.Integer(), nullable=False),
        sa.Column("lone_strikes", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("bundle_id", "idx"),
    )
    op.create_table(
        "lost_attempt",
        sa.Column("bundle_id", sa.Integer(), nullable=False),
        sa.Column("idx", sa.Integer(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("group_id", sa.Integer(), nullable=False),
        sa.Column("pilot_id", sa.Integer(), nullable=False),
        sa.Column("started", sa.Float(), nullable=False),
        sa.Column("seconds", sa.Float(), nullable=False),
        sa.Column("watts", sa.Float(), nullable=False),
        sa.Column("is_partial", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("bundle_id", "idx", "number"),
    )
    op.create_table(
        "metering",
        sa.Column("holding_id", sa.Integer(), nullable=False),
        sa.Column("site_id", sa.Integer(), nullable=False),
        sa.Column("carbon", sa.Float()),
        sa.Column("energy_price", sa.Float()),
        sa.Column("stated_cpu", sa.Float()),
        sa.Column("stated_idle_cpu", sa.Float()),
        sa.Column("stated_gpu", sa.Float()),
        sa.Column("stated_idle_gpu", sa.Float()),
        sa.Column("read_cpu", sa.Float()),
        sa.Column("read_idle_cpu", sa.Float()),
        sa.Column("read_gpu", sa.Float()),
        sa.Column("read_idle_gpu", sa.Float()),
        sa.Column("used_core_seconds", sa.Float(), nullable=False),
        sa.Column("used_gpu_seconds", sa.Float(), nullable=False),
        sa.Column("idle_core_seconds", sa.Float(), nullable=False),
        sa.Column("idle_gpu_seconds", sa.Float(), nullable=False),
        sa.Column("settled", sa.Float(), nullable=False),
        sa.Column("watts", sa.Float(), nullable=False),
        sa.Column("grams_per_hour", sa.Float()),
        sa.Column("is_open", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("holding_id"),
    )
    op.create_index("ix_metering_is_open", "metering", ["is_open"])
    op.create_table(
        "site_rate",
        sa.Column("site_id", sa.Integer(), nullable=False),
        sa.Column("until", sa.Float(), nullable=False),
        sa.Column("since", sa.Float(), nullable=False),
        sa.Column("carbon", sa.Float()),
        sa.Column("price", sa.Float()),
        sa.Column("watts", sa.Float(), nullable=False),
        sa.PrimaryKeyConstraint("site_id", "until"),
    )
    op.create_table(
        "notice",
        sa.Column("number", sa.Integer(), nullable=False, autoincrement=False),
        sa.Column("time", sa.Float(), nullable=False),
        sa.Column("body", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("number"),
    )
    op.create_table(
        "part",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("bundle_id", sa.Integer(), nullable=False),
        sa.Column("first", sa.Integer(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("template", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("part_by_first", "part", ["bundle_id", "first"], unique=True)
    op.create_table(
        "pilot",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("token_id", sa.Integer(), nullable=False),
        sa.Column("owner_id", sa.Integer(), nullable=False),
        sa.Column("allocation_id", sa.Integer()),
        sa.Column("site", sa.String(), nullable=False),
        sa.Column("host", sa.String(), nullable=False),
        sa.Column("account", sa.String()),
        sa.Column("job_id", sa.String()),
        sa.Column("joined", sa.Float(), nullable=False),
        sa.Column("left", sa.Float()),
        sa.Column("last_sync", sa.Integer(), nullable=False),
        sa.Column("first_time_left", sa.Float()),
        sa.Column("bound_to", sa.Integer()),
        sa.Column("died", sa.Boolean(), nullable=False),
        sa.Column("fetched", sa.JSON()),
        sa.Column("description", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("name"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_pilot_left", "pilot", ["left"])
    op.create_index("ix_pilot_token_id", "pilot", ["token_id"])
    op.create_table(
        "placement",
        sa.Column("bundle_id", sa.Integer(), nullable=False),
        sa.Column("idx", sa.Integer(), nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("pilot_id", sa.Integer(), nullable=False),
        sa.Column("cpus", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("bundle_id", "idx", "attempt", "position"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "presence",
        sa.Column("pilot_id", sa.Integer(), nullable=False),
        sa.Column("holding_id", sa.Integer(), nullable=False),
        sa.Column("heard", sa.Float(), nullable=False),
        sa.PrimaryKeyConstraint("pilot_id"),
    )
    op.create_index("ix_presence_holding_id", "presence", ["holding_id"])
    op.create_table(
        "probation",
        sa.Column("bundle_id", sa.Integer(), nullable=False),
        sa.Column("stage", sa.String(), nullable=False),
        sa.Column("failure", sa.String(), nullable=False),
        sa.Column("failures", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("bundle_id"),
    )
    op.create_index("ix_probation_stage", "probation", ["stage"])
    op.create_table(
        "seat",
        sa.Column("bundle_id", sa.Integer(), nullable=False),
        sa.Column("idx", sa.Integer(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("group_id", sa.Integer(), nullable=False),
        sa.Column("pilot_id", sa.Integer(), nullable=False),
        sa.Column("ranks", sa.Integer(), nullable=False),
        sa.Column("command", sa.JSON()),
        sa.Column("stop_at", sa.Float()),
        sa.Column("result", sa.JSON()),
        sa.PrimaryKeyConstraint("bundle_id", "idx", "position"),
    )
    op.create_index("ix_seat_pilot_id", "seat", ["pilot_id"])
    op.create_table(
        "setting",
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("value", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "site",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("owner_id", sa.Integer(), nullable=False),
        sa.Column("standing", sa.Boolean(), nullable=False),
        sa.Column("has_agent", sa.Boolean(), nullable=False),
        sa.Column("mode", sa.String(), nullable=False),
        sa.Column("drain_by", sa.Float()),
        sa.Column("changed", sa.Float(), nullable=False),
        sa.Column("token_id", sa.Integer()),
        sa.Column("spec", sa.JSON(), nullable=False),
        sa.Column("sudo_rule", sa.String()),
        sa.Column("seen", sa.JSON(), nullable=False),
        sa.Column("setbacks", sa.JSON(), nullable=False),
        sa.Column("outage", sa.String()),
        sa.Column("needs_login", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "site_bundle",
        sa.Column("site_id", sa.Integer(), nullable=False),
        sa.Column("bundle_id", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("site_id", "bundle_id"),
    )
    op.create_table(
        "sweep",
        sa.Column("bundle_id", sa.Integer(), nullable=False),
        sa.Column("next", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("bundle_id"),
    )
    op.create_table(
        "tally",
        sa.Column("period", sa.Integer(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("bundle_id", sa.Integer(), nullable=False),
        sa.Column("site", sa.String(), nullable=False),
        sa.Column("holder_id", sa.Integer(), nullable=False),
        sa.Column("owner_id", sa.Integer(), nullable=False),
        sa.Column("earliest", sa.Float(), nullable=False),
        sa.Column("latest", sa.Float(), nullable=False),
        sa.Column("attempts", sa.Float(), nullable=False),
        sa.Column("core_seconds", sa.Float(), nullable=False),
        sa.Column("evicted_core_seconds", sa.Float(), nullable=False),
        sa.Column("lost_core_seconds", sa.Float(), nullable=False),
        sa.Column("cpu_seconds", sa.Float(), nullable=False),
        sa.Column("gpu_seconds", sa.Float(), nullable=False),
        sa.Column("wh", sa.Float(), nullable=False),
        sa.Column("measured_wh", sa.Float(), nullable=False),
        sa.Column("grams", sa.Float(), nullable=False),
        sa.Column("cost", sa.Float(), nullable=False),
        sa.Column("unmetered_seconds", sa.Float(), nullable=False),
        sa.Column("wh_without_carbon", sa.Float(), nullable=False),
        sa.Column("wh_without_price", sa.Float(), nullable=False),
        sa.PrimaryKeyConstraint("period", "number", "bundle_id", "site", "holder_id"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "task",
        sa.Column("bundle_id", sa.Integer(), nullable=False),
        sa.Column("idx", sa.Integer(), nullable=False),
        sa.Column("group_id", sa.Integer(), nullable=False),
        sa.Column("state", sa.Integer(), nullable=False),
        sa.Column("loan", sa.Integer(), nullable=False),
        sa.Column("grants", sa.Integer(), nullable=False),
        sa.Column("pilot_id", sa.Integer()),
        sa.Column("started", sa.Boolean(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("completions", sa.Integer(), nullable=False),
        sa.Column("holds", sa.Integer(), nullable=False),
        sa.Column("hold_code", sa.Integer()),
        sa.Column("hold_subcode", sa.Integer()),
        sa.Column("first_started", sa.Float()),
        sa.Column("since", sa.Float()),
        sa.Column("reason", sa.String()),
        sa.PrimaryKeyConstraint("bundle_id", "idx"),
        sqlite_with_rowid=False,
    )
    op.create_index("task_lent", "task", ["pilot_id", "group_id", "loan", "state", "since"], **_where("loan > 0"))
    op.create_index("task_ready", "task", ["group_id", "idx"], **_where("state = 1 AND loan = 0"))
    op.create_index("task_troubled", "task", ["bundle_id", "state", "idx"], **_where("state > 3"))
    op.create_table(
        "task_group",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("bundle_id", sa.Integer(), nullable=False),
        sa.Column("key", sa.String(), nullable=False),
        sa.Column("example", sa.Integer(), nullable=False),
        sa.Column("periodic", sa.Boolean(), nullable=False),
        sa.Column("waiting", sa.Integer(), nullable=False),
        sa.Column("queued", sa.Integer(), nullable=False),
        sa.Column("running", sa.Integer(), nullable=False),
        sa.Column("done", sa.Integer(), nullable=False),
        sa.Column("held", sa.Integer(), nullable=False),
        sa.Column("failed", sa.Integer(), nullable=False),
        sa.Column("cancelled", sa.Integer(), nullable=False),
        sa.Column("ready", sa.Integer(), nullable=False),
        sa.Column("samples", sa.Integer(), nullable=False),
        sa.Column("typical_runtime", sa.Float(), nullable=False),
        sa.Column("longest_runtime", sa.Float(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("core_seconds", sa.Float(), nullable=False),
        sa.Column("cpu_seconds", sa.Float(), nullable=False),
        sa.Column("gpu_seconds", sa.Float(), nullable=False),
        sa.Column("needs", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_task_group_periodic", "task_group", ["periodic"])
    op.create_index("task_group_by_key", "task_group", ["bundle_id", "key"])
    op.create_index("task_group_unfinished", "task_group", ["id"], **_where("waiting + queued + running + held > 0"))
    op.create_index("task_group_with_work", "task_group", ["id"], **_where("(queued > 0 OR running > 0)"))
    op.create_table(
        "token",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("digest", sa.String(), nullable=False),
        sa.Column("role", sa.String(), nullable=False),
        sa.Column("user_id", sa.Integer(), nullable=False),
        sa.Column("name", sa.String()),
        sa.Column("created", sa.Float(), nullable=False),
        sa.Column("used", sa.Float()),
        sa.Column("expires", sa.Float()),
        sa.Column("revoked", sa.Float()),
        sa.Column("revoked_as", sa.String()),
        sa.Column("parent_id", sa.Integer()),
        sa.Column("replaces", sa.Integer()),
        sa.Column("is_brokers", sa.Boolean(), nullable=False),
        sa.Column("site_id", sa.Integer()),
        sa.Column("allocation_id", sa.Integer()),
        sa.Column("bundle_id", sa.Integer()),
        sa.Column("terms", sa.JSON()),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("digest"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_token_allocation_id", "token", ["allocation_id"])
    op.create_index("ix_token_bundle_id", "token", ["bundle_id"])
    op.create_index("ix_token_parent_id", "token", ["parent_id"])
    op.create_index("ix_token_replaces", "token", ["replaces"])
    op.create_index("ix_token_user_id", "token", ["user_id"])
    op.create_table(
        "user",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("admin", sa.Boolean(), nullable=False),
        sa.Column("disabled", sa.Boolean(), nullable=False),
        sa.Column("group_name", sa.String()),
        sa.Column("recent_cores", sa.Float(), nullable=False),
        sa.Column("recent_at", sa.Float(), nullable=False),
        sa.Column("stored_bytes", sa.BigInteger(), nullable=False),
        sa.Column("max_queued", sa.BigInteger()),
        sa.Column("max_stored", sa.BigInteger()),
        sa.Column("own_max_queued", sa.Boolean(), nullable=False),
        sa.Column("own_max_stored", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("name"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "user_group",
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("weight", sa.Float(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    _count_bytes("blob", "size", "{0}.size WHERE id = {0}.owner_id")
    is_owner = "{0}.outputs IS NOT NULL AND id = (SELECT owner_id FROM bundle WHERE id = {0}.bundle_id)"
    _count_bytes("attempt", "outputs", "length({0}.outputs) WHERE " + is_owner)
    if op.get_bind().dialect.name == "postgresql":
        highest = "SELECT coalesce(max(id), 0) + 1 FROM bundle"
        op.execute(f"CREATE FUNCTION next_bundle() RETURNS bigint LANGUAGE sql AS '{highest}'")
        op.execute("ALTER TABLE bundle ALTER id DROP IDENTITY, ALTER id SET DEFAULT next_bundle()")
        op.execute("ALTER TABLE task SET (autovacuum_vacuum_scale_factor = 0.002, autovacuum_vacuum_threshold = 5000)")
        ids = """SELECT table_name, column_name FROM information_schema.columns
            WHERE table_schema = current_schema() AND column_name ~ '(^|_)idx?$'"""
        for table, column in op.get_bind().exec_driver_sql(ids).all():
            op.execute(f'ALTER TABLE "{table}" ALTER {column} SET STATISTICS 0')


def _count_bytes(table: str, column: str, amount: str) -> None:
    add = f'UPDATE "user" SET stored_bytes = stored_bytes + {amount.format("new")};'
    subtract = f'UPDATE "user" SET stored_bytes = stored_bytes - {amount.format("old")};'
    has_new, has_old = f"new.{column} IS NOT NULL", f"old.{column} IS NOT NULL"
    for name, event, condition, steps in (
        (f"{table}_added", "INSERT", has_new, add),
        (f"{table}_deleted", "DELETE", has_old, subtract),
        (f"{table}_changed", f"UPDATE OF {column}", f"{has_old} OR {has_new}", f"{subtract} {add}"),
    ):
        trigger = f"CREATE TRIGGER {name} AFTER {event} ON {table}"
        if op.get_bind().dialect.name == "sqlite":
            op.execute(f"{trigger} WHEN {condition} BEGIN {steps} END")
        else:
            body = f"BEGIN {steps} RETURN NULL; END"
            op.execute(f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$ {body} $$")
            op.execute(f"{trigger} FOR EACH ROW WHEN ({condition}) EXECUTE FUNCTION {name}()")
