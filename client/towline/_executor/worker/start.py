"""The worker's first file. Any Python must be able to run it, if only to say that it is the wrong one."""

import os
import sys


def main() -> None:
    kit, wanted, prefix, seconds = os.path.abspath(sys.argv[0]), sys.argv[1], sys.argv[2], sys.argv[3]
    found = sys.implementation.name + " " + ".".join(map(str, sys.version_info[:3]))
    if found.rpartition(".")[0] != wanted.rpartition(".")[0]:
        sys.exit("towline: the calls come from " + wanted + ", but " + sys.executable + " is " + found)
    sys.path[0] = kit
    sys.path.insert(1, os.path.join(kit, "first"))
    sys.path.append(os.path.join(kit, "last"))
    del sys.argv[1:]
    __import__("_towline_worker.serving").serving.serve(os.path.join(os.getcwd(), prefix), float(seconds))


if __name__ == "__main__":
    main()
