"""Names from a node, spelled so that this machine can hold them and they stay in their folder."""

import re
import sys

_FORBIDDEN = re.compile(r'[\x00-\x1f<>:"\\|?*]|[ .]\Z')
# A device, in any folder and with any suffix.
_DEVICE = re.compile(r"(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³]) *(\..*)?", re.IGNORECASE | re.DOTALL)
# It may be a second name of a file that is there, such as a script or a dotfile.
_SHORT_ALIAS = re.compile(r"[^.~]{1,6}~[0-9]{1,6}(\.[^.]{1,3})?")


def local_spelling(name: str) -> str:
    return "/".join(map(_for_windows, name.split("/"))) if sys.platform == "win32" else name


def _for_windows(piece: str) -> str:
    if _DEVICE.fullmatch(piece):
        piece = _escaped(piece[0]) + piece[1:]
    if _SHORT_ALIAS.fullmatch(piece):
        piece = piece.replace("~", _escaped("~"))
    return _FORBIDDEN.sub(lambda found: _escaped(found[0]), piece)


def _escaped(character: str) -> str:
    return f"%{ord(character):02X}"
