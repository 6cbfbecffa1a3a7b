"""Commands over a real OpenSSH, through a jump host."""

import os

import pytest

from support.batch import write_command
from towline_sites import SiteError
from towline_sites.shell import LoginError, SshShell

pytestmark = pytest.mark.components

AWKWARD = "a b 'c' \"d\" $(touch ran) `e` \\ é\r\n* ~ ; exit"


@pytest.fixture
def head(ssh_servers):
    return ssh_servers.login_node({"SLURM_CONF": "/kept", "SLURM_JOB_ID": "7"})


@pytest.fixture
def shell(head):
    return SshShell(head.destination, head.options)


def test_words_and_input_stay_text_behind_banners_on_one_login(shell, head):
    (head.home / ".bashrc").write_text("echo Hello; echo Hi >&2")
    result = shell.run(
        ["sh", "-c", 'printf "%s|" "$@"; cat; echo no >&2; exit 3', "-", AWKWARD, ""], timeout=60, stdin=AWKWARD
    )
    assert (result.status, result.stdout, result.stderr) == (3, f"{AWKWARD}||{AWKWARD}", "no\n")
    assert SshShell(head.destination, head.options).account().home == str(head.home)
    assert head.logins == 1


def test_commands_get_what_a_login_shell_sets_but_no_variable_of_a_job(shell, head):
    write_command(head.home / "bin", "sbatch", 'echo "$SGE_ROOT $SLURM_CONF ${SLURM_JOB_ID:-none} ${SBATCH_QOS:-none}"')
    (head.home / ".profile").write_text("echo Hello; read line; export PATH=~/bin:$PATH SGE_ROOT='a b' SBATCH_QOS=x")
    assert shell.run(["sbatch"], timeout=60).stdout == "a b /kept none none\n"
    with pytest.raises(SiteError, match="there is no no-such-command on") as raised:
        shell.run(["no-such-command"], timeout=60)
    assert not raised.value.uncertain


def test_a_hung_command_leaves_the_login_alive(shell, head):
    shell.account()
    with pytest.raises(SiteError, match="sleep did not answer") as raised:
        shell.run(["sleep", "100"], timeout=0.5)
    assert raised.value.uncertain
    assert (shell.run(["true"], timeout=60).status, head.logins) == (0, 1)


def test_a_cut_is_uncertain_only_once_the_command_may_have_started(shell, head):
    with pytest.raises(SiteError, match="cannot reach") as raised:
        shell.run(["sh", "-c", "kill -KILL $$"], timeout=60)
    assert raised.value.uncertain
    head.cut()
    with pytest.raises(SiteError, match="cannot reach"):
        shell.run(["true"], timeout=60)
    with pytest.raises(SiteError, match="cannot reach") as raised:
        shell.run(["true"], timeout=60)
    assert not raised.value.uncertain
    head.start()
    assert shell.run(["true"], timeout=60).status == 0


def test_s9_a_login_that_needs_a_person_is_not_retried_and_then_serves_every_process(
    shell, head, ssh_servers, tmp_path, monkeypatch
):
    assert os.system(f"ssh-keygen -q -p -N secret-word -f {ssh_servers.folder}/key >/dev/null") == 0
    write_command(tmp_path, "askpass", "echo secret-word")
    monkeypatch.setenv("SSH_ASKPASS", str(tmp_path / "askpass"))
    monkeypatch.setenv("SSH_ASKPASS_REQUIRE", "force")
    for _ in range(3):
        with pytest.raises(LoginError, match=r"wants a new login: .*Permission denied"):
            shell.run(["true"], timeout=60)
    assert ssh_servers.jump.log.count("[preauth]") <= 1
    SshShell(head.destination, head.options).log_in()
    assert (shell.run(["true"], timeout=60).status, head.logins) == (0, 1)


def test_the_users_own_control_socket_is_the_one_used(shell, head, ssh_servers):
    with ssh_servers.config.open("a") as config:
        config.write(f"    ControlPath {ssh_servers.folder}/own\n")
    shell.account()
    assert (ssh_servers.folder / "own").is_socket()
