function __towline
    set -l before (commandline -opc)
    set -l begun (commandline -ct)
    set -l program (string replace -r '^~/' "$HOME/" -- $before[1])
    set -l lines ($program completion fish -- $before[2..] "$begun" 2>/dev/null </dev/null)
    string join \n -- $lines[2..]
    if test "$lines[1]" = files
        set -l option (string match -r -- '^--[^=]*=' "$begun"; or echo)
        string join \n -- $option(__fish_complete_path (string replace -r -- '^--[^=]*=' '' "$begun"))
    end
end
complete -c towline -f -a '(__towline)'
