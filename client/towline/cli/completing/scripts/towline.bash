_towline() {
    local begun=${COMP_WORDS[COMP_CWORD]} before=("${COMP_WORDS[@]:1:COMP_CWORD-1}") kind word meaning
    [[ $begun == = ]] && begun=
    COMPREPLY=()
    {
        read -r kind
        while IFS=$'\t' read -r word meaning; do COMPREPLY+=("$word"); done
    } <<<"$("${1/#\~\//$HOME/}" completion bash -- "${before[@]}" "$begun" 2>/dev/null </dev/null)"
    # The bash of macOS lacks compopt, and then offers files wherever nothing else fits.
    [[ $kind == files ]] || compopt +o default 2>/dev/null
    return 0
}
complete -o default -F _towline towline
