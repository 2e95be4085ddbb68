"""Constrained output: from a JSON Schema to the tables, the struct and the matcher of an export."""

from edgellm.grammar.compiler import Grammar, Style, compile_schema
from edgellm.grammar.decode import Answer, generate_answer

__all__ = ["Answer", "Grammar", "Style", "compile_schema", "generate_answer"]
