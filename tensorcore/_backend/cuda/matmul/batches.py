"""Makes as few batch axes as can be: one large product is faster than many that share a factor."""

from typing import NamedTuple

from tensorcore._backend.cuda.matmul.operands import BATCH, DEPTH, LINE, Factor, Plane, Product

# Where the planes of each factor lie among an axis's strides. The result's two come last.
_SIDES = (slice(0, 3), slice(3, 6))


class _Axis(NamedTuple):
    size: int
    strides: tuple[int, ...]
    blocked: tuple[bool, bool]  # in each factor

    def extended(self, outer: "_Axis") -> "_Axis | None":
        """Both axes as one, if `outer` goes on where this one ends."""
        if self.size == 1:
            return outer
        if any(self.blocked + outer.blocked):
            return None
        if outer.strides != tuple([self.size * stride for stride in self.strides]):
            return None
        return self._replace(size=self.size * outer.size)


def merged(product: Product) -> Product:
    left, right = product.left, product.right
    planes = (*left[1:4], *right[1:4], product.out, product.indices)

    def axis(size: int, in_left: int | None, in_right: int | None, in_out: int) -> _Axis:
        places = [in_left] * 3 + [in_right] * 3 + [in_out] * 2
        strides = [
            plane.strides[place] if plane and place is not None else 0
            for plane, place in zip(planes, places, strict=True)
        ]
        blocked = (left.encoding.blocked_axis == in_left, right.encoding.blocked_axis == in_right)
        return _Axis(size, tuple(strides), blocked)

    lines = [axis(product.rows, LINE, None, LINE), axis(product.columns, None, LINE, DEPTH)]
    batch: list[_Axis] = []
    for place, size in enumerate(product.batch, BATCH):
        outer = axis(size, place, place, place)
        for side in (0, 1):
            repeats_other = not any(outer.strides[_SIDES[1 - side]]) and not outer.blocked[1 - side]
            if repeats_other and (joined := lines[side].extended(outer)):
                lines[side] = joined
                break
        else:
            if batch and (joined := batch[-1].extended(outer)):
                batch[-1] = joined
            else:
                batch.append(outer)

    def factor(old: Factor, side: int) -> Factor:
        axes, first = [lines[side], *batch], _SIDES[side].start
        codes, scales, zeros = (
            plane and plane.with_strides([plane.strides[DEPTH], *(x.strides[i] for x in axes)])
            for i, plane in enumerate(old[1:4], first)
        )
        blocked = next((i for i, x in enumerate(axes, LINE) if x.blocked[side]), DEPTH)
        encoding = old.encoding._replace(blocked_axis=blocked)
        return Factor(encoding, codes, scales, zeros, old.tensor_scale)

    def result(plane: Plane, index: int) -> Plane:
        return plane.with_strides([x.strides[index] for x in (lines[1], lines[0], *batch)])

    return product._replace(
        rows=lines[0].size,
        columns=lines[1].size,
        batch=tuple(x.size for x in batch),
        left=factor(left, 0),
        right=factor(right, 1),
        out=result(product.out, -2),
        indices=product.indices and result(product.indices, -1),
    )
