"""Check the `options` of a site and of its shapes, and the keys that mean nothing in a cloud."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from towline_core.errors import InputError, did_you_mean
from towline_core.site import Shape, SiteSpec
from towline_core.site_values import Value
from towline_sites.shapes import refuse_several_nodes

Options = dict[str, Any]
_Checks = Mapping[str, Callable[[Value], Any]]


@dataclass(frozen=True)
class Vocabulary:
    """What a site file may say to one platform."""

    platform: str
    site_options: _Checks
    shape_options: _Checks  # the site may give these too, as defaults
    meaningless: Mapping[str, str]  # a shape's keys, each with its fix

    def of_site(self, spec: SiteSpec) -> Options:
        return self._checked(spec.options, {**self.site_options, **self.shape_options})

    def of_shape(self, spec: SiteSpec, shape: Shape) -> Options:
        refuse_several_nodes(shape, self.platform)
        for key, fix in self.meaningless.items():
            if getattr(shape, key):
                raise InputError(f"{key} means nothing to {self.platform}", fix=fix)
        return self.of_site(spec) | self._checked(shape.options, self.shape_options)

    def _checked(self, options: Options, checks: _Checks) -> Options:
        for name in options:
            if name in self.site_options and name not in checks:
                raise InputError(f"the option {name} is for the whole site", fix="Move it to the site's [options].")
            if name not in checks:
                fix = did_you_mean(name, checks) or f"The options here are {', '.join(checks)}."
                raise InputError(f"unknown option {name!r} for {self.platform}", fix=fix)
        return {name: checks[name](value) for name, value in Value(options, ("options",)).table().items()}


def check_shapes(spec: SiteSpec, check: Callable[[Shape], object]) -> None:
    for number, shape in enumerate(spec.shapes, 1):
        try:
            check(shape)
        except InputError as error:
            cause = f"shape {number} of site {spec.name} ({shape.describe()}) cannot run: {error.cause}"
            raise InputError(cause, fix=error.fix) from None
