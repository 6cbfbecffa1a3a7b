# Becomes the Python program in $1, which starts the script on its input on each node of the allocation.
towline_spread_by_python() {
    # The setup runs on each node anyway, so here it is only the last resort.
    if ! towline_search_python "$(towline_chosen_python 2>/dev/null)"; then
        { towline_find_modules; eval "$(towline_setup)"; set +aeuvxE; } </dev/null >/dev/null 2>&1
        # Without a Python, this node's own script says so.
        towline_search_python "$(towline_chosen_python 2>/dev/null)" || exec /bin/bash -c 'eval "$(</dev/stdin)"'
    fi
    exec "$towline_python" -I -S -c "$1"
}
