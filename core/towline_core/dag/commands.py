"""Every command that DAGMan knows, and what becomes of it here."""

from towline_core.dag.statements import Statement
from towline_core.errors import did_you_mean
from towline_core.submit.lines import excerpt

SETTINGS = {
    "VARS": 'VARS node [PREPEND|APPEND] name="value" ...',
    "SCRIPT": "SCRIPT [DEFER status seconds] [DEBUG file ALL] PRE|POST node script [arguments]",
    "RETRY": "RETRY node 3 [UNLESS-EXIT status]",
    "ABORT-DAG-ON": "ABORT-DAG-ON node status [RETURN value]",
    "PRE_SKIP": "PRE_SKIP node status",
    "PRIORITY": "PRIORITY node 10",
    "CATEGORY": "CATEGORY node category",
    "DONE": "DONE node",
}
NOT_FOR_FINAL = ("RETRY", "ABORT-DAG-ON", "PRIORITY", "CATEGORY", "DONE")
_FORMS = {
    **SETTINGS,
    "JOB": "JOB name file.sub [DIR folder] [NOOP] [DONE]",
    "NODE": "NODE name file.sub [DIR folder] [NOOP] [DONE]",
    "FINAL": "FINAL name file.sub [DIR folder] [NOOP]",
    "SUBDAG": "SUBDAG EXTERNAL name file.dag [DIR folder] [NOOP] [DONE]",
    "SPLICE": "SPLICE name file.dag [DIR folder]",
    "SUBMIT-DESCRIPTION": "SUBMIT-DESCRIPTION name {",
    "INCLUDE": "INCLUDE file.dag",
    "PARENT": "PARENT a b CHILD c d",
    "MAXJOBS": "MAXJOBS category 10",
    "ENV": "ENV SET name=value;other=value",
}

# Nodes give the same results without these. Each has the reason that the warning gives.
IGNORED = {
    "CONFIG": "Towline keeps DAGMan's defaults, and CATEGORY with MAXJOBS sets a limit",
    "DOT": "`towline graph --dot` draws the DAG",
    "JOBSTATE_LOG": "`towline tasks` gives the history",
    "NODE_STATUS_FILE": "`towline graph BUNDLE --json` gives each node's state",
    "SAVE_POINT_FILE": "a second `towline run` resumes after what succeeded",
    "SET_JOB_ATTR": "no job stands for the DAG itself",
}

_NO_PINS = "Join the splices with PARENT and CHILD."
_REFUSED = {
    "SERVICE": "Start the service outside the DAG, or from a PRE script.",
    "PROVISIONER": "Add a site, which provides resources when tasks need them.",
    "DATA": "Use JOB, with URLs in transfer_input_files.",
    **dict.fromkeys(("CONNECT", "PIN_IN", "PIN_OUT"), _NO_PINS),
}
_BY_SPELLING = {name.replace("-", "_"): name for name in (*_FORMS, *IGNORED, *_REFUSED, "REJECT")}


def recognise(statement: Statement) -> None:
    """Settle its keyword's spelling, and refuse what cannot be honoured."""
    keyword = _BY_SPELLING.get(statement.keyword.replace("-", "_"))
    if keyword is None:
        is_of_submit_file = "=" in statement.keyword or statement.rest().startswith("=")
        fix = "This looks like a submit file, whose name must not end in .dag." if is_of_submit_file else None
        fix = fix or did_you_mean(statement.keyword, _BY_SPELLING.values()) or "Start a comment with #."
        raise statement.error(f"{excerpt(statement.keyword)} is not a DAG command", fix)
    if keyword == "REJECT":
        raise statement.error("this file is marked as one that must not run", "Remove the REJECT line.")
    if keyword in _REFUSED:
        raise statement.error(f"{keyword} is not supported", _REFUSED[keyword])
    statement.keyword, statement.form = keyword, _FORMS.get(keyword, "")
