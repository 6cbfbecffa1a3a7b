# What runs on each node of an allocation. script.py puts the towline_* functions that hold
# this allocation's values above this text. They are functions so that no setup can export them.

towline_fail() {
    printf 'towline: %s\n' "$1" >&2
    exit 1
}

# A broker that was not started from a login shell has no `module` to hand down.
towline_find_modules() {
    local file
    for file in /etc/profile.d/*{modules,lmod}*.sh; do
        if ! type module >/dev/null 2>&1 && [[ -r $file ]]; then . "$file"; fi
    done
}

# Only the setup's own lines count: the files that it sources often let commands fail on purpose.
towline_setup_line_failed() {
    ((${#BASH_SOURCE[@]} > towline_depth)) && return
    trap - EXIT
    towline_fail "the site's setup failed with status $1 at: $2"
}

towline_note_depth() { towline_depth=${#BASH_SOURCE[@]}; }

towline_is_python() {
    "$1" -I -S -c 'import sys; sys.exit(sys.version_info < (3, 9))' </dev/null >/dev/null 2>&1
}

towline_find_python() {
    towline_python=$(towline_chosen_python) || exit
    if [[ -n $towline_python ]]; then
        towline_is_python "$towline_python" ||
            towline_fail "python = $towline_python is not Python 3.9 or later on $(towline_host). Correct it in the site file."
        return
    fi
    for towline_python in python3 python3.{20..9} /usr/bin/python3 python; do
        towline_is_python "$towline_python" && return
    done
    towline_fail "found no Python 3.9 or later on $(towline_host). In the site file, load one in setup or name it as python."
}

# `command -p` finds the standard tools whatever the setup did to PATH.
towline_make_folder() {
    local base
    base=$(towline_scratch) || exit
    if [[ -z $base ]]; then
        if [[ -d $TMPDIR && -w $TMPDIR ]]; then base=$TMPDIR; else base=/tmp; fi
    fi
    [[ $base == /* ]] || base=$PWD/$base
    command -p mkdir -p "$base" && towline_folder=$(command -p mktemp -d "$base/towline.XXXXXXXX") ||
        towline_fail "cannot create a folder in $base on $(towline_host). Set scratch in the site file."
}

# Tasks may leave read-only folders behind.
towline_remove_folder() {
    [[ -z $towline_folder ]] || command -p rm -rf "$towline_folder" 2>/dev/null ||
        { command -p chmod -R u+rwX "$towline_folder"; command -p rm -rf "$towline_folder"; }
}

towline_unpack() {
    towline_zipapp | "$towline_python" -I -S -c '
import binascii, pathlib, sys
pathlib.Path(sys.argv[1]).write_bytes(binascii.a2b_base64(sys.stdin.read()))' "$towline_folder/pilot.pyz" ||
        towline_fail "cannot write the pilot to $towline_folder on $(towline_host). Set scratch in the site file."
}

towline_start_pilot() {
    local left memory warning
    left=$(($(towline_walltime) - SECONDS))
    ((left > 0)) || towline_fail "the site's setup used up the wall time. Give the shape a longer walltime."
    memory=$(towline_memory)
    # Bash makes background commands ignore INT and QUIT, which every task would inherit.
    towline_token | (
        trap - INT QUIT
        # A warning goes to the whole process group and would kill the pilot, which gets our TERM instead.
        for warning in $(towline_warnings); do trap '' "$warning"; done
        towline_exec_pilot "$towline_folder" "$memory" "$left" "$(towline_host)"
    ) &
}

towline_setup_text=$(towline_setup)
if [[ -n $towline_setup_text ]]; then
    towline_find_modules </dev/null
    towline_note_depth
    trap 'towline_fail "the job ended during the setup of its site, with status $?"' EXIT
    trap 'towline_setup_line_failed $? "$BASH_COMMAND"' ERR
    eval "$towline_setup_text" </dev/null
    # The setup's own shell options must not trace the token or end the script early.
    { trap - ERR EXIT; set +aeuvxE +o pipefail; unset IFS towline_setup_text; } 2>/dev/null
fi

towline_folder=
towline_find_python
trap towline_remove_folder EXIT
towline_make_folder
towline_unpack
towline_supervise towline_start_pilot towline_stop_child
