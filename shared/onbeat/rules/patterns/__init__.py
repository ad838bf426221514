"""EventBridge's event patterns: compiled, matched and indexed. The language is in docs/reference/patterns.md."""

from onbeat.rules.patterns.anchors import CATCH_ALL, Anchor, keys_of
from onbeat.rules.patterns.pattern import Pattern, compile_pattern

__all__ = ["CATCH_ALL", "Anchor", "Pattern", "compile_pattern", "keys_of"]
