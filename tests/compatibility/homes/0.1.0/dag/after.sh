cat $1.out >>order
[ "$(grep -c $1 order)$1" != 1b ]
