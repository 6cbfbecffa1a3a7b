# What runs on each node of an allocation.

# The broker may be unable to read the job's log, so it is told as well, with whatever Python there is.
towline_fail() {
    { trap - ERR EXIT; set +aeuvxE +o pipefail; } 2>/dev/null
    local said
    said=$(towline_take_setup_output; printf 'towline: %s\n' "$1")
    printf '%s\n' "$said" >&9
    towline_remove_folder
    towline_folder=
    if towline_search_python "$towline_python" && towline_make_folder "" && towline_unpack; then
        { towline_token; printf '%s\n' "$said"; } | towline_send_failure
    fi >/dev/null 2>&1
    towline_remove_folder
    exit 1
}

towline_take_setup_output() {
    if [[ -f $towline_setup_log ]]; then command -p cat "$towline_setup_log"; command -p rm -f "$towline_setup_log"; fi
}

# Only the setup's own lines count: the files that it sources often let commands fail on purpose.
towline_setup_line_failed() {
    ((${#BASH_SOURCE[@]} > towline_depth)) && return
    towline_fail "the site's setup failed with status $1 at: $2"
}

towline_note_depth() { towline_depth=${#BASH_SOURCE[@]}; }

towline_list_exports() {
    local name
    for name in $(compgen -e); do printf '%s=%q\n' "$name" "${!name}"; done
}

# Given the exports from before the setup, names those that it changed, which a task's `getenv` must not undo.
towline_changed_exports() {
    local line
    towline_list_exports | while read -r line; do
        [[ $'\n'$1$'\n' == *$'\n'"$line"$'\n'* ]] || printf '%s ' "${line%%=*}"
    done
}

towline_find_python() {
    towline_python=$(towline_chosen_python 2>&1) || towline_fail "python in the site file: $towline_python"
    if [[ -z $towline_python ]]; then
        towline_search_python ||
            towline_fail "found no Python 3.9 or later on $(towline_host). In the site file, load one in setup or name it as python."
    elif ! towline_is_python "$towline_python"; then
        towline_fail "python = $towline_python is not Python 3.9 or later on $(towline_host). Correct it in the site file."
    fi
}

towline_fill_scratch() {
    local scratch
    scratch=$(towline_scratch 2>&1) || towline_fail "scratch in the site file: $scratch"
    towline_make_folder "$scratch" ||
        towline_fail "cannot create a folder in $towline_base on $(towline_host). Set scratch in the site file."
    towline_unpack ||
        towline_fail "cannot write the pilot to $towline_folder on $(towline_host). Set scratch in the site file."
}

# Without image_cache, what the setup exported stays.
towline_hand_over_settings() {
    local cache
    cache=$(towline_image_cache 2>&1) || towline_fail "image_cache in the site file: $cache"
    [[ -z $cache || $cache == /* ]] || cache=$PWD/$cache
    [[ -z $cache ]] || export TOWLINE_IMAGE_CACHE=$cache
    towline_export_settings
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
        exec 9>&-
        towline_exec_pilot "$towline_folder" "$memory" "$left" "$(towline_host)"
    ) &
}

exec 9>&2
towline_python= towline_setup_log= towline_setup_text=$(towline_setup)
if [[ -n $towline_setup_text ]]; then
    towline_find_modules </dev/null
    towline_note_depth
    towline_exports=$(towline_list_exports)
    towline_setup_log=$(command -p mktemp 2>/dev/null)
    trap 'towline_fail "the job ended during the setup of its site, with status $?"' EXIT
    trap 'towline_setup_line_failed $? "$BASH_COMMAND"' ERR
    eval "$towline_setup_text" </dev/null >>"${towline_setup_log:-/dev/stderr}" 2>&1
    # The setup's own shell options must not trace the token or end the script early.
    { trap - ERR EXIT; set +aeuvxE +o pipefail; unset IFS towline_setup_text; } 2>/dev/null
    export TOWLINE_SETUP_VARIABLES=$(towline_changed_exports "$towline_exports")
    towline_take_setup_output
fi

towline_find_python
towline_hand_over_settings
trap towline_remove_folder EXIT
towline_fill_scratch
towline_supervise towline_start_pilot towline_stop_child
