"""The keys of a submit file as one queue statement sees them."""

import re
from dataclasses import replace
from typing import Any

from towline_core import classad
from towline_core.errors import InputError, Position
from towline_core.submit.columns import Columns, has_holes
from towline_core.submit.factoring import factor
from towline_core.submit.keys import ALL_SPELLINGS, PLAIN_WORDS, SPELLINGS
from towline_core.submit.lines import excerpt
from towline_core.submit.macros import Expander
from towline_core.submit.spreadsheets import USE_CSV
from towline_core.submit.state import Macro, State
from towline_core.submit.syntaxes import Syntax


class Settings:
    def __init__(self, expander: Expander, queue_place: Position) -> None:
        self.state: State = expander.state
        self.columns: Columns = expander.columns
        self.queue_place = queue_place
        self._expander = expander
        self._texts: dict[str, str] = {}
        # An item variable sets the key of its name, as in `queue arguments from list.txt`.
        items = {name: Macro(name, f"$({name})", queue_place) for name in expander.items}
        self.macros = {**self.state.macros, **items}
        for name in sorted(items.keys() & self.state.macros.keys() & ALL_SPELLINGS):
            self.state.warn(self.state.macros[name].place, f"this line is ignored, since {name} is an item variable")

    def find(self, key: str) -> Macro | None:
        """The line that sets a key, under any of its spellings."""
        found = [spelling for spelling in SPELLINGS.get(key, (key,)) if spelling in self.macros]
        self.state.consulted.update(found[:1])
        self.state.outranked.update((spelling, self.macros[found[0]]) for spelling in found[1:])
        return self.macros[found[0]] if found else None

    def place(self, key: str) -> Position:
        macro = self.find(key)
        return macro.place if macro else self.queue_place

    def text(self, key: str) -> str:
        """The key's expanded text, with holes. Empty if it is not set."""
        if key not in self._texts:
            macro = self.find(key)
            self._texts[key] = self._expander.expand(macro.text, macro.place).strip() if macro else ""
        return self._texts[key]

    def trimmed(self, key: str) -> str:
        """The key's text, with no white space at its ends for any task."""
        text = self.text(key)
        return text if self.columns.is_solid(text) else self.columns.derive(str.strip, text)

    def is_key(self, key: str) -> bool:
        """Whether the key is set, and is not just a macro of the same name."""
        if key not in self.macros:
            return False
        if key in PLAIN_WORDS and key in self.state.referenced:
            self.state.warn(self.place(key), f"{key} is read as $({key}), so it is a plain macro and not Towline's key")
            return False
        return bool(self.text(key))

    def value(self, key: str, syntax: Syntax, text: str | None = None) -> Any:
        """The key's value, or that of a text made from it, with holes where it varies."""
        text = self.text(key) if text is None else text
        if not has_holes(text):
            return self._read(key, syntax, text)
        shared = self._shared_parse(syntax, text)
        return factor(self.each(key, syntax, text), self.columns) if shared is None else shared

    def each(self, key: str, syntax: Syntax, text: str | None = None) -> list[Any]:
        """The key's value for each task, or just one if it cannot vary."""
        text = self.text(key) if text is None else text
        if not has_holes(text):
            return [self._read(key, syntax, text)]
        return self.columns.each(lambda filled: self._read(key, syntax, filled), text)

    def _shared_parse(self, syntax: Syntax, text: str) -> Any:
        if not syntax.keeps_holes(text, self.columns):
            return None
        try:
            value = syntax.read(text)
        except InputError:
            return None  # an item may supply what is missing; if not, the error should show a real value
        return None if isinstance(value, dict) and any(map(has_holes, value)) else value

    def _read(self, key: str, syntax: Syntax, text: str) -> Any:
        try:
            return syntax.read(text)
        except InputError as error:
            raise self._explained(error, key, text) from None

    def _explained(self, error: InputError, key: str, text: str) -> InputError:
        macro = self.find(key) or Macro(key, "", self.queue_place)
        place, cause = macro.place, error.cause
        if isinstance(error, classad.ClassAdSyntaxError):
            if text == macro.text and place.column:
                place = replace(place, column=place.column + error.offset)
            cause += f" in {excerpt(text)}"
        fix = error.fix
        if '"' in text and '"' not in macro.text and self.state.quoted_row:
            fix = f"The quotes come from {self.state.quoted_row}. {USE_CSV}"
        elif re.search(r"\s#", macro.text):
            fix = "A comment needs a line of its own: after a value, # is part of the value."
        elif not set(text).isdisjoint("\u2018\u2019\u201c\u201d"):
            fix = "Replace the curly quotes with straight ones."
        return InputError(f"{display_name(macro)}: {cause}", fix=fix, place=place)


def display_name(macro: Macro) -> str:
    return "+" + macro.name[3:] if macro.name.lower().startswith("my.") else macro.name
