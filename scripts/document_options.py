"""Puts each declared option into the API reference, which otherwise reads only the source text."""

from griffe import (
    DocstringParameter,
    DocstringSectionParameters,
    Extension,
    dynamic_import,
)

from airflow_ferry.core.options import Options, declarations
from airflow_ferry.operators.base import Declared


class DocumentOptions(Extension):
    def on_class(self, *, cls, **_):
        if not cls.docstring or not ("options" in cls.members or cls.name.endswith("Options")):
            return
        found = dynamic_import(cls.path)
        declared = getattr(found, "options", None)
        options = declared.type if isinstance(declared, Declared) else found
        if issubclass(options, Options):
            rows = list(_rows(options, is_operator=options is not found))
            cls.docstring.parsed.append(DocstringSectionParameters(rows))


def _rows(options, is_operator):
    for name, declared in declarations(options).items():
        field = options.__dataclass_fields__[name]
        yield DocstringParameter(
            name,
            annotation=field.type,
            description=declared.description
            + " (templated)" * (is_operator and declared.templated),
            value=None if declared.is_required else repr(declared.default),
        )
