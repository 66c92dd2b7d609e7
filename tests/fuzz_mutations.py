"""Changes to valid inputs. Bytes make every choice, so that a coverage guide can steer them."""

import math

NUMBERS = [
    *range(-2, 10),
    *(
        2**power + step
        for power in (4, 5, 7, 8, 16, 31, 32, 56, 61, 62, 63, 64)
        for step in (-1, 0)
    ),
    *(-(2**31), -(2**63), -(2**63) - 1, 500, -500, 10**400),
]
FLOATS = [0.0, -0.0, 1.0, 0.5, -1.5, 5e-324, 1e308, math.inf, -math.inf, math.nan]
ODD_TEXT = ["", " ", "\0", "\x1b[2J", "\ud800", "İ", "٣", "x", "_", ".", "-", "..", "/"]
PUNCTUATION = [bytes([byte]) for byte in b"\0\xff\n \"'\\,:{}[]()-+.0919eLj"]


class Choices:
    """Once the bytes run out, each choice is the first on offer."""

    def __init__(self, data):
        self._data = iter(data)

    def below(self, limit):
        number = next(self._data, 0)
        if limit > 256:
            number = number << 16 | next(self._data, 0) << 8 | next(self._data, 0)
        return number % limit

    def among(self, options):
        return options[self.below(len(options))]

    def rarely(self):
        return self.below(8) == 7

    def some_bytes(self):
        return bytes(self.below(256) for _ in range(1 + self.below(8)))

    def rounds(self):
        return range(self.among((1, 1, 1, 1, 2, 2, 3, 6)))


def spliced(choose, sequence, pieces):
    """Text or bytes with a stretch cut out, repeated or replaced."""
    start = choose.below(len(sequence) + 1)
    end = start + choose.among((0, 0, 1, 1, 2, 4, 16, len(sequence)))
    piece = choose.among((*pieces, sequence[:0], sequence[start:end]))
    repeats = choose.among((2, 33, 250, 5000)) if choose.rarely() and len(piece) < 20 else 1
    return sequence[:start] + piece * repeats + sequence[end:]


def changed_bytes(choose, data):
    return spliced(choose, data, (choose.some_bytes(), choose.among(PUNCTUATION)))


def changed_text(choose, text, words):
    pieces = (choose.among(words), choose.among(ODD_TEXT), str(choose.among(NUMBERS)))
    return spliced(choose, text, (*pieces, choose.some_bytes().decode("latin-1")))


def parts_of(tree):
    """Every key, leaf and branch."""
    yield tree
    if isinstance(tree, dict):
        yield from tree
        tree = list(tree.values())
    if type(tree) in (list, tuple):
        for branch in tree:
            yield from parts_of(branch)


class TreeMutator:
    """Changes nested dicts, lists and tuples, often with a part of another valid one."""

    def __init__(self, samples):
        self._parts = [part for sample in samples for part in parts_of(sample)]
        self._by_type = {}
        for part in self._parts:
            self._by_type.setdefault(type(part), []).append(part)
        self._words = sorted(set(self._by_type[str]))

    def changed(self, choose, tree):
        if type(tree) not in (dict, list, tuple) or not tree or choose.rarely():
            return self._replacement(choose, tree)
        is_dict = isinstance(tree, dict)
        items = list(tree.items() if is_dict else enumerate(tree))
        place = choose.below(len(items))
        key, value = items[place]
        match choose.below(16):
            case 15:
                del items[place]
            case 14:
                items[place:place] = [(choose.among(self._words), value)] * choose.among((1, 30))
            case 13:
                items[place] = choose.among(self._words), value
            case _:
                items[place] = key, self.changed(choose, value)
        return dict(items) if is_dict else type(tree)(value for _, value in items)

    def _replacement(self, choose, old):
        if choose.rarely():
            others = (None, True, [], {}, [old], choose.among(NUMBERS), choose.among(FLOATS))
            return choose.among((*others, choose.among(self._parts), choose.among(ODD_TEXT)))
        if type(old) is int:
            return choose.among((choose.among(NUMBERS), old + 1, old - 1, old * 2, old // 2, -old))
        if type(old) is float:
            return choose.among(FLOATS)
        if type(old) is str and choose.below(2):
            return changed_text(choose, old, self._words)
        if type(old) is bytes:
            return changed_bytes(choose, old)
        return choose.among(self._by_type.get(type(old), self._parts))
