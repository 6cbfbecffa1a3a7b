"""Split arguments, environments, file lists and remaps, in both of HTCondor's syntaxes."""

import re

from towline_core.errors import InputError
from towline_core.submit.lines import excerpt

# The broker evaluates `$$([expression])`, so nothing inside one separates or quotes.
_LATE = r"\$\$\(\[(?:(?!\$\$\(\[).)*?\]\)"
_OLD_WORD = re.compile(rf"(?:{_LATE}|[^ \t\n])+")
_NEEDS_CARE = re.compile(r'["$\t\n]')
_NEW_PIECE = re.compile(rf"([ \t\n]+)|'((?:[^']|'')*+)'|({_LATE}|[^ \t\n'$]+|\$)|'")
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')
_LIST_ENTRY = re.compile(rf"(?:{_LATE}|[^,\n])+")
_REMAP = re.compile(r"(?:\\[;=]|[^;])+")
_UNESCAPED_EQUALS = re.compile(r"(?<!\\)=")
# Each of these is the key of a template's hole.
_RESERVED_NAMES = ("$", "=", "*")


def unquote(text: str, quotes: str = '"') -> str:
    return text[1:-1] if len(text) > 1 and text[0] in quotes and text[0] == text[-1] else text


def is_attribute(name: str) -> bool:
    return name.isascii() and name.isidentifier()


def is_text(text: str) -> bool:
    """Whether a name or value from the operating system was valid UTF-8."""
    return text.isascii() or not re.search("[\ud800-\udfff]", text)


def split_arguments(text: str) -> list[str]:
    if text.startswith('"'):
        return _split_new(text)
    if not _NEEDS_CARE.search(text):
        return [word for word in text.split(" ") if word]
    if '"' in text.replace('\\"', ""):
        raise InputError(
            f"a double quote stands inside {excerpt(text)}",
            fix="To group words, put the whole value in double quotes and the group in single ones: \"-m 'two words'\"."
            ' For a literal double quote, write \\".',
        )
    return _OLD_WORD.findall(text.replace('\\"', '"'))


def _split_new(text: str) -> list[str]:
    quoted = _QUOTED.fullmatch(text)
    if not quoted:
        raise InputError(
            f"the double quotes in {excerpt(text)} do not enclose the whole value",
            fix="Put one pair around it all. Inside, group words with single quotes and write a double quote twice.",
        )
    words: list[list[str]] = [[]]
    for piece in _NEW_PIECE.finditer(quoted[1].replace('""', '"')):
        space, group, plain = piece.groups()
        if space:
            words.append([])
        elif plain or group is not None:
            words[-1].append(plain or group.replace("''", "'"))
        else:
            raise InputError(
                f"a single quote in {excerpt(text)} is never closed",
                fix="Close it. For a literal one, write it twice inside single quotes: 'it''s'.",
            )
    return ["".join(word) for word in words if word]


def split_environment(text: str) -> dict[str, str]:
    entries = _split_new(text) if text.startswith('"') else [entry.lstrip() for entry in re.split("[;\n]", text)]
    environment = {}
    for entry in filter(None, entries):
        name, has_value, value = entry.partition("=")
        if not (name and has_value) or name in _RESERVED_NAMES:
            raise InputError(
                f"{excerpt(entry)} does not set a variable", fix="Write it like \"NAME=value OTHER='two words'\"."
            )
        environment[name] = value
    return environment


def list_entries(text: str) -> list[str]:
    """The pieces between commas, as written."""
    return _LIST_ENTRY.findall(text)


def split_files(text: str) -> list[str]:
    names = (entry.strip().strip('"').strip() for entry in list_entries(text))
    return [name for name in names if name]


def split_names(text: str) -> list[str]:
    """The words between commas or white space."""
    return text.replace(",", " ").split()


def split_remaps(text: str) -> list[list[str]]:
    remaps = []
    for entry in filter(str.strip, _REMAP.findall(unquote(text))):
        sides = [re.sub(r"\\([;=])", r"\1", side.strip()) for side in _UNESCAPED_EQUALS.split(entry, maxsplit=1)]
        if len(sides) != 2 or not all(sides):
            raise InputError(
                f"{excerpt(entry.strip())} is not a remap", fix='Write it like "out.txt = a/1.txt; b = c".'
            )
        remaps.append(sides)
    return remaps
