#!/bin/sh
# Every output holds a mark that no other execution has. work.py says what each kind of task must bring home.
index=$1 kind=$2 copies=$3 control=$4
mark="$index $TOWLINE_ATTEMPT $CHAOS_NODE $$"

body() {
    echo "$mark"
    for _ in $(seq "$copies"); do cat input; done
    echo "$mark"
}

state_at() {
    echo "$1"
    [ $(($1 % 2)) = 0 ] || cat input
}

# Its two files disagree for most of each step, so a checkpoint that was taken at any other time would show.
take_a_step() {
    step=0
    if [ -e state ]; then
        read -r step <state/step
        state_at "$step" | cmp - state/content >&2 || exit 9
    fi
    echo "$index $TOWLINE_ATTEMPT $step" >>"$control/steps"
    [ ! -e "$control/go-$index" ] || return 0
    mkdir -p state
    echo $((step + 1)) >state/step
    sleep 0.5
    state_at $((step + 1)) >state/content
    exit 85
}

[ "$kind" != saving ] || take_a_step
echo "$mark" >>"$control/executions"
[ "$kind" != straggler ] || { setsid sleep 3600 >/dev/null 2>&1 & }
if [ "$kind" = contested ]; then
    until [ -e "$control/go-$index" ] || [ -e "$control/go-$index-$CHAOS_NODE" ]; do sleep 0.05; done
else
    read -r _ <"$control/tickets"
fi

echo "$mark" >&2
if [ "$kind" = loud ]; then body; else echo "$mark"; fi
case $kind in
large) body >"$index.result" ;;
folder) mkdir "$index.result" && body >"$index.result/large" && echo "$mark" >"$index.result/small" ;;
*) echo "$mark" >"$index.result" ;;
esac
[ "$kind" != failing ] || exit 3
