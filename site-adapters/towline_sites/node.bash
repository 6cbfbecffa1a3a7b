# What both a job and an errand need. script.py puts the towline_* functions that hold the site's
# values above this text. They are functions so that no setup can export them.

# A broker that was not started from a login shell has no `module` to hand down.
towline_find_modules() {
    local file
    for file in /etc/profile.d/*{modules,lmod}*.sh; do
        if ! type module >/dev/null 2>&1 && [[ -r $file ]]; then . "$file"; fi
    done
}

towline_is_python() {
    "$1" -I -S -c 'import sys; sys.exit(sys.version_info < (3, 9))' </dev/null >/dev/null 2>&1
}

# Tries its arguments first.
towline_search_python() {
    for towline_python in "$@" python3 python3.{20..9} /usr/bin/python3 python; do
        towline_is_python "$towline_python" && return
    done
}

# `command -p` finds the standard tools whatever the setup did to PATH.
towline_make_folder() {
    towline_base=$1
    if [[ -z $towline_base ]]; then
        if [[ -d $TMPDIR && -w $TMPDIR ]]; then towline_base=$TMPDIR; else towline_base=/tmp; fi
    fi
    [[ $towline_base == /* ]] || towline_base=$PWD/$towline_base
    command -p mkdir -p "$towline_base" && towline_folder=$(command -p mktemp -d "$towline_base/towline.XXXXXXXX")
}

# Tasks may leave read-only folders behind.
towline_remove_folder() {
    [[ -z $towline_folder ]] || command -p rm -rf "$towline_folder" 2>/dev/null ||
        { command -p chmod -R u+rwX "$towline_folder"; command -p rm -rf "$towline_folder"; }
}

towline_unpack() {
    towline_zipapp | "$towline_python" -I -S -c '
import binascii, pathlib, sys
sys.exit(not pathlib.Path(sys.argv[1]).write_bytes(binascii.a2b_base64(sys.stdin.read())))' "$towline_folder/pilot.pyz"
}

towline_folder=
