"""The languages that koda can parse. Each grammar is imported when its first file is met."""

import importlib
import os
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from tree_sitter import Language, Node, Query

MAX_PARSED_BYTES = 4 * 2**20  # a tree takes about forty times the size of its text


class Grammar(NamedTuple):
    module: str
    definitions: str  # a query: a capture's name is the kind of definition, and @name overrides the node's own name
    entry: str = "language"


_PYTHON = """
(function_definition) @function
(class_definition) @class
(module (expression_statement (assignment left: (identifier) @name)) @variable)
(type_alias_statement left: (_) @name) @type
"""
_CALLABLE = "[(arrow_function) (function_expression) (generator_function)]"
_SCRIPT = f"""
[(function_declaration) (generator_function_declaration) (method_definition)] @function
(class_declaration) @class
(variable_declarator name: (identifier) value: {_CALLABLE}) @function
(variable_declarator name: (identifier) value: (class)) @class
(pair key: (property_identifier) @name value: {_CALLABLE}) @function
(expression_statement (assignment_expression left: (member_expression) @name right: {_CALLABLE})) @function
(export_statement value: {_CALLABLE}) @function
(export_statement value: (class)) @class
(export_statement value: (object)) @variable
(program (_ (variable_declarator name: (identifier)) @variable))
(export_statement (_ (variable_declarator name: (identifier)) @variable))
"""
_JAVASCRIPT = _SCRIPT + f"(field_definition property: (_) @name value: {_CALLABLE}) @function"
_TYPESCRIPT = f"""{_SCRIPT}
[(function_signature) (abstract_method_signature)] @function
(class_body (method_signature) @function)
(public_field_definition value: {_CALLABLE}) @function
(abstract_class_declaration) @class
(interface_declaration) @interface
[(type_alias_declaration) (enum_declaration)] @type
[(internal_module) (module)] @module
"""
_GO = """
[(function_declaration) (method_declaration)] @function
[(type_spec) (type_alias)] @type
(source_file (_ [(const_spec) (var_spec)] @variable))
(source_file (var_declaration (_ (var_spec) @variable)))
"""
_RUST = """
[(function_item) (function_signature_item) (macro_definition)] @function
[(struct_item) (enum_item) (union_item) (type_item)] @type
(trait_item) @interface
(impl_item type: (_) @name) @impl
(mod_item body: (_)) @module
[(const_item) (static_item)] @variable
"""
_JAVA = """
[(method_declaration) (constructor_declaration) (compact_constructor_declaration)] @function
[(class_declaration) (record_declaration) (enum_declaration)] @class
[(interface_declaration) (annotation_type_declaration)] @interface
"""
_C = """
[(function_definition) (preproc_function_def)] @function
(declaration declarator: [(function_declarator) (pointer_declarator declarator: (function_declarator))]) @declaration
[(struct_specifier name: (_) body: (_)) (union_specifier name: (_) body: (_)) (enum_specifier name: (_) body: (_))
 (type_definition)] @type
(preproc_def value: (_)) @variable
(translation_unit (declaration declarator: (init_declarator)) @variable)
"""
_CPP = f"""{_C}
(class_specifier name: (_) body: (_)) @class
(field_declaration declarator: [(function_declarator) (_ (function_declarator))]) @declaration
(alias_declaration) @type
(namespace_definition name: (_)) @module
"""
_C_SHARP = """
[(method_declaration) (constructor_declaration) (destructor_declaration) (local_function_statement)] @function
(operator_declaration "operator" @name) @function
(property_declaration) @property
[(class_declaration) (struct_declaration) (record_declaration)] @class
(interface_declaration) @interface
[(enum_declaration) (delegate_declaration)] @type
(namespace_declaration) @module
"""
_RUBY = """
[(method) (singleton_method)] @function
(class) @class
(module) @module
(assignment left: (constant) @name) @variable
"""
_PHP = """
[(function_definition) (method_declaration)] @function
[(class_declaration) (trait_declaration) (enum_declaration)] @class
(interface_declaration) @interface
(const_declaration (const_element . (name) @name)) @variable
"""

PYTHON = Grammar("python", _PYTHON)
_SUFFIXES = {
    PYTHON: "py pyi pyw",
    Grammar("javascript", _JAVASCRIPT): "js jsx mjs cjs",
    Grammar("typescript", _TYPESCRIPT, "language_typescript"): "ts mts cts",
    Grammar("typescript", _TYPESCRIPT, "language_tsx"): "tsx",
    Grammar("go", _GO): "go",
    Grammar("rust", _RUST): "rs",
    Grammar("java", _JAVA): "java",
    Grammar("c", _C): "c",
    Grammar("cpp", _CPP): "h cc cpp cxx hh hpp hxx",  # a .h may be either, and this grammar reads both
    Grammar("c_sharp", _C_SHARP): "cs",
    Grammar("ruby", _RUBY): "rb rake",
    Grammar("php", _PHP, "language_php"): "php",
}
GRAMMARS = {suffix: grammar for grammar, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}


def get_suffix(path: str) -> str:
    return os.path.splitext(path)[1][1:].lower()


def get_grammar(path: str) -> Grammar | None:
    return GRAMMARS.get(get_suffix(path))


@cache
def _load_language(grammar: Grammar) -> "Language":
    from tree_sitter import Language

    return Language(getattr(importlib.import_module(f"tree_sitter_{grammar.module}"), grammar.entry)())


@cache
def compile_definitions_query(grammar: Grammar) -> "Query":
    from tree_sitter import Query

    return Query(_load_language(grammar), grammar.definitions)


def parse_source(grammar: Grammar, source: bytes) -> "Node":
    from tree_sitter import Parser

    return Parser(_load_language(grammar)).parse(source + b"\n").root_node  # Go and C want their last line ended
