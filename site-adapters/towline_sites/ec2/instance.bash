# Only cloud-init on the instance itself has recorded this tag. Anywhere else, just the job runs.
towline_is_instance() { grep -qsF "$towline_tag" /var/lib/cloud/instance/user-data.txt; }
towline_is_instance || exec bash -s < <(towline_job)

trap 'set +e; (echo "$towline_tag ends"); poweroff || poweroff --force' EXIT
set -e
echo "$towline_tag begins"
shutdown --poweroff "+$towline_minutes"
# A reboot forgets that timer, and runs no user data.
{ echo '#!/bin/bash'; declare -p towline_tag; declare -f towline_is_instance; echo '! towline_is_instance || poweroff'; } |
    install -D /dev/stdin /var/lib/cloud/scripts/per-boot/towline
id towline >/dev/null 2>&1 || useradd --create-home towline
bash -ec "$towline_root_setup" </dev/null || { echo "towline: root_setup failed with status $?"; exit 1; }
# A service gets TERM at shutdown while the network is still up. /tmp may be in memory.
towline_job | systemd-run --quiet --wait --pipe --uid=towline -E TMPDIR=/var/tmp -E "TOWLINE_SPENT=$SECONDS" \
    -p After=network-online.target -p KillMode=mixed -p TimeoutStopSec=60 -p WorkingDirectory=~ \
    -p OOMPolicy=continue -p TasksMax=infinity -p IgnoreSIGPIPE=no /bin/bash -s
