#compdef towline
_towline() {
    local -a lines described
    local line result=1
    lines=("${(@f)$(${(Q)words[1]/#\~\//$HOME/} completion zsh -- "${(@Q)words[2,CURRENT-1]}" "$PREFIX" 2>/dev/null </dev/null)}")
    for line in "${(@)lines[2,-1]}"; do
        described+=("${${line%$'\t'}/$'\t'/:}")
    done
    _describe towline described && result=0
    if [[ $lines[1] == files ]]; then
        compset -P '--*='
        _files && result=0
    fi
    return result
}
if [[ $zsh_eval_context[-1] == loadautofunc ]]; then _towline "$@"; else compdef _towline towline; fi
