"""Rules for many literals at once, as radix trees: a common prefix is matched only once."""

import math
from collections.abc import Iterable

from rwkv_web.text.grammar.rules import Alternatives, Reference, Rule, literal

Edge = tuple[bytes, Rule]  # a label, and what follows it: a node below, or a word's own rule


def any_literal(texts: Iterable[bytes]) -> Rule:
    """The rule for any one of these texts."""
    table: list[Alternatives] = []
    root = Alternatives()
    unbuilt = [(root, list(dict.fromkeys(texts)))]  # a node, and the suffixes that it matches
    while unbuilt:
        node, suffixes = unbuilt.pop()
        node.shortest = min(map(len, suffixes), default=math.inf)
        by_first_byte: dict[bytes, list[bytes]] = {}
        for suffix in suffixes:
            by_first_byte.setdefault(suffix[:1], []).append(suffix)
        for group in by_first_byte.values():
            if len(group) == 1:
                node.options.append(literal(group[0]))
                continue
            prefix = _common_prefix(min(group), max(group))
            child = Alternatives()
            node.options.append((prefix, Reference(table, child)))
            unbuilt.append((child, [suffix[len(prefix) :] for suffix in group]))
    return (root,)


class Trie(Alternatives):
    """An immutable set of words, each followed by a rule of its own.

    Adding a word copies only the path to it. So the tries for "any of the properties from here
    on", one for each property of an object, share most of their nodes.
    """

    def __init__(self, table: list[Alternatives], edges: dict[bytes, Edge] | None = None) -> None:
        """`edges` are keyed by their label's first byte. Every node is entered in `table`."""
        self._table = table
        self._edges = edges or {}
        super().__init__(literal(label) + rest for label, rest in self._edges.values())
        self.rule: Rule = (Reference(table, self),)

    def with_word(self, word: bytes, rest: Rule) -> "Trie":
        """A trie that also has `word`, which is no other's prefix and has none for a prefix."""
        path: list[tuple[Trie, bytes]] = []  # each node that is passed, and the label taken
        node = self
        while word[:1] in node._edges:
            label, following = node._edges[word[:1]]
            prefix = _common_prefix(label, word)
            path.append((node, prefix))
            word = word[len(prefix) :]
            if prefix == label:
                node = _node_of(following)
            else:  # the edge forks in its middle
                node = Trie(self._table)._with_edge(label[len(prefix) :], following)
        node = node._with_edge(word, rest)
        for parent, label in reversed(path):
            node = parent._with_edge(label, node.rule)
        return node

    def _with_edge(self, label: bytes, rest: Rule) -> "Trie":
        return Trie(self._table, self._edges | {label[:1]: (label, rest)})


def _node_of(rule: Rule) -> Trie:
    (reference,) = rule
    assert isinstance(reference, Reference) and isinstance(reference.target, Trie)
    return reference.target


def _common_prefix(first: bytes, second: bytes) -> bytes:
    size = 0
    for left, right in zip(first, second, strict=False):
        if left != right:
            break
        size += 1
    return first[:size]
