# What runs on a gateway. The site's setup is meant for nodes, so it is only a last resort here.

towline_any_python() { towline_search_python "$(towline_chosen_python 2>/dev/null)"; }

if ! towline_any_python; then
    { towline_find_modules; eval "$(towline_setup)"; set +aeuvx; } </dev/null >&2
    if ! towline_any_python; then
        echo "found no Python 3.9 or later on $HOSTNAME. In the site file, load one in setup or name it as python." >&2
        exit 1
    fi
fi
trap towline_remove_folder EXIT
towline_make_folder "" && towline_unpack && towline_errand
exit
