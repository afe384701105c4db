"""The base of every operator whose arguments are declared as `Options`."""

from __future__ import annotations

import inspect
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Generic, Self, TypeVar, overload

from airflow.sdk import DAG, BaseOperator
from airflow.sdk.definitions.mappedoperator import MappedOperator, OperatorPartial

from airflow_ferry.core.option_types import from_rendered, from_text
from airflow_ferry.core.options import TEMPLATE, Options, declarations
from airflow_ferry.hooks.connections import refuse_password

OptionsT = TypeVar("OptionsT", bound=Options, covariant=True)


class Declared(Generic[OptionsT]):
    """An operator's `options`. On a task, they hold its attributes as rendered, and are checked."""

    def __init__(self, options: type[OptionsT]) -> None:
        self.type = options

    @overload
    def __get__(self, task: None, owner: type) -> Self: ...
    @overload
    def __get__(self, task: BaseOperator, owner: type) -> OptionsT: ...
    def __get__(self, task: BaseOperator | None, owner: type) -> Self | OptionsT:
        if task is None:
            return self
        values = {}
        for name, declared in declarations(self.type).items():
            value, is_rendered = getattr(task, name), name in task.template_fields
            values[name] = from_rendered(value, declared.type) if is_rendered else value
        return self.type(**values)


def arguments(local_names: Mapping[str, Any]) -> dict[str, Any]:
    """All that an `__init__` was called with, from its `locals()`."""
    named = {k: v for k, v in local_names.items() if k not in ("self", "__class__", "kwargs")}
    return {**named, **local_names["kwargs"]}


class OptionsOperator(BaseOperator):
    """Keeps each option as an attribute, for Airflow to render, and checks literals at once.

    A subclass that sets `options` gets its `template_fields` and the parameters of its docstring
    from them. One that users call also lists them in `__init__`, for type checkers and editors.
    """

    options: Declared[Options] = Declared(Options)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "options" not in vars(cls):
            return
        declared = declarations(cls.options.type)
        templated = [name for name, each in declared.items() if each.templated]
        cls.template_fields = (*templated, *vars(cls).get("template_fields", ()))
        described = (
            f":param {name}: {each.description}{' (templated)' * each.templated}"
            for name, each in declared.items()
        )
        cls.__doc__ = "\n".join([inspect.cleandoc(cls.__doc__ or ""), "", *described])
        if "__init__" not in vars(cls):
            cls.__init__ = _init_naming_options(cls)  # type: ignore[method-assign]

    def __init__(self, **kwargs: Any) -> None:
        declared = declarations(type(self).options.type)
        values = {name: kwargs.pop(name, each.default) for name, each in declared.items()}
        super().__init__(**kwargs)
        _check_literals(type(self), values, self.get_dag())
        for name, value in values.items():
            setattr(self, name, value)

    @classmethod
    def partial(cls, **kwargs: Any) -> OperatorPartial:
        """As Airflow's, which would make no operator, and so check nothing, until a task runs."""
        partial: OperatorPartial = super().partial(**kwargs)
        # A user's own `__init__` may add or change arguments before they get here.
        if "options" in vars(next(base for base in cls.__mro__ if "__init__" in vars(base))):
            partial.__class__ = CheckedPartial
            _check_literals(cls, partial.kwargs, partial.kwargs["dag"])
        return partial

    def _do_render_template_fields(
        self, parent: Any, template_fields: Iterable[str], *args: Any, **kwargs: Any
    ) -> None:
        # Airflow stores rendered fields before it calls `execute`, which is therefore too late to
        # refuse `source_uri="{{ var.value.uri }}"`. Mapped tasks skip `render_template_fields`.
        super()._do_render_template_fields(parent, template_fields, *args, **kwargs)
        for name in template_fields:
            if name.endswith("_uri"):
                refuse_password(name, getattr(parent, name))


class CheckedPartial(OperatorPartial):
    """Checks the literals that it is expanded over."""

    __slots__ = ()
    operator_class: type[OptionsOperator]

    def expand(self, **mapped: Any) -> MappedOperator:
        task = super().expand(**mapped)
        unknown = dict.fromkeys(mapped, TEMPLATE)
        self.check([unknown])
        for name, values in mapped.items():
            if isinstance(values, Sequence):
                self.check({**unknown, name: value} for value in values)
        return task

    def expand_kwargs(self, kwargs: Any, *, strict: bool = True) -> MappedOperator:
        task = super().expand_kwargs(kwargs, strict=strict)
        if isinstance(kwargs, Sequence):
            self.check(each for each in kwargs if isinstance(each, Mapping))
        return task

    def check(self, tasks: Iterable[Mapping[str, Any]]) -> None:
        """Check the tasks that these mapped arguments would give."""
        dag, group = self.kwargs["dag"], self.kwargs["task_group"]
        declared = declarations(self.operator_class.options.type)
        shared = {name: it.default for name, it in declared.items() if not it.is_required}
        for parent in filter(None, (dag, group)):
            shared |= parent.default_args or {}
        for own in tasks:
            _check_literals(self.operator_class, {**shared, **self.kwargs, **own}, dag)


def _check_literals(
    operator: type[OptionsOperator], given: Mapping[str, Any], dag: DAG | None
) -> None:
    jinja = (dag and dag.jinja_environment_kwargs) or {}
    marks = ["{{", "{%", "{#", *(v for k, v in jinja.items() if k.endswith("_start_string"))]

    def is_template(value: Any) -> bool:
        if isinstance(value, str):
            return any(m in value for m in marks) or value.endswith(tuple(operator.template_ext))
        if isinstance(value, Collection):
            return any(map(is_template, value.values() if isinstance(value, Mapping) else value))
        # Airflow calls a function, and resolves another task's output or a DAG's param.
        return callable(value) or hasattr(value, "resolve") or hasattr(value, "template_fields")

    values = {}
    for name, declared in declarations(operator.options.type).items():
        if name not in given:
            continue
        value = given[name]
        if name.endswith("_uri"):
            refuse_password(name, value)
        if name in operator.template_fields and value is not TEMPLATE:
            value = TEMPLATE if is_template(value) else from_text(value, declared.type)
        values[name] = value
    operator.options.type.validate(values)


def _init_naming_options(operator: type[OptionsOperator]) -> Any:
    """Airflow gives `default_args` and mapped values only to parameters that have a name."""

    def __init__(self: Any, **kwargs: Any) -> None:
        super(operator, self).__init__(**kwargs)

    own, rest = inspect.signature(__init__).parameters.values()
    named = (
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=inspect.Parameter.empty if each.is_required else each.default,
            annotation=each.type,
        )
        for name, each in declarations(operator.options.type).items()
    )
    __init__.__signature__ = inspect.Signature([own, *named, rest])  # type: ignore[attr-defined]
    return __init__
