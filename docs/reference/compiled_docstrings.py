"""A Griffe extension that completes the reference from the built package.

Griffe reads source files and stubs. It finds no docstring for what is compiled, misses the names
that load on first use, and takes a callable object such as `tc.add` for a plain attribute.
"""

import inspect
from typing import Any

import griffe

import tensorcore as tc


def text_of(annotation: Any) -> str | None:
    if annotation is inspect.Signature.empty:
        return None
    return annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)


def as_function(name: str, member: Any) -> griffe.Function:
    signature = inspect.signature(member)
    parameters = [
        griffe.Parameter(
            parameter.name,
            annotation=text_of(parameter.annotation),
            kind=griffe.ParameterKind(parameter.kind.description),
            default=None if parameter.default is parameter.empty else repr(parameter.default),
        )
        for parameter in signature.parameters.values()
    ]
    returns = text_of(signature.return_annotation)
    return griffe.Function(name, parameters=griffe.Parameters(*parameters), returns=returns)


def copy_docstrings(node: griffe.Object, member: Any) -> None:
    """Constants are left alone, since their `__doc__` is that of their class."""
    if (callable(member) or inspect.isdatadescriptor(member)) and member.__doc__:
        node.docstring = griffe.Docstring(inspect.cleandoc(member.__doc__), parent=node)
    if node.is_class:
        for name, child in node.all_members.items():
            if not name.startswith("_") and hasattr(member, name):
                target = child.final_target if child.is_alias else child
                copy_docstrings(target, getattr(member, name))


class CompiledDocstrings(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, loader: griffe.GriffeLoader, **_: Any) -> None:
        for topic, names in tc._TOPICS.items():
            for name in names.split():
                pkg.set_member(name, griffe.Alias(name, f"tensorcore._namespace.{topic}.{name}"))
        modules = {pkg: tc} | {pkg[name]: getattr(tc, name) for name in tc._SUBMODULES}
        for page, module in modules.items():
            page.exports = list(module.__all__)
            for name in module.__all__:
                member = getattr(module, name)
                try:
                    node = page[name].final_target if page[name].is_alias else page[name]
                except griffe.AliasResolutionError:  # defined outside the package, as `pi` is
                    node = griffe.Attribute(name)
                    page.set_member(name, node)
                if node.is_attribute and callable(member) and not inspect.isclass(member):
                    node = as_function(name, member)
                    page.set_member(name, node)
                copy_docstrings(node, member)
