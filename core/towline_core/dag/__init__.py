"""DAGMan's language and its rules, without any process or connection.

`reader` turns files into a `Dag`. `scheduler` decides what each node does next, and keeps what must survive a crash in
a `Memory`. `drawing` shows a DAG, and `sketch` bounds what a broker is told of one.
"""
