"""Merges batch axes: one large matmul is faster than many that share an operand."""

from typing import NamedTuple

from tensorcore._backend.cuda.matmul.operands import BATCH, K_AXIS, MN_AXIS, Operand, Plane, Problem

# Where each operand's planes lie among an axis's strides. The result's two come last.
_PLANES = len(Operand().strided)
_SIDES = (slice(0, _PLANES), slice(_PLANES, 2 * _PLANES))


class _Axis(NamedTuple):
    size: int
    strides: tuple[int, ...]
    blocked: tuple[int | None, ...]  # in each operand: its number there, if blocks span it

    def extended(self, outer: "_Axis") -> "_Axis | None":
        """Both axes as one, if `outer` goes on where this one ends."""
        if self.size == 1:
            return outer
        if any(self.blocked + outer.blocked):
            return None
        if outer.strides != tuple([self.size * stride for stride in self.strides]):
            return None
        return self._replace(size=self.size * outer.size)


def merged(problem: Problem) -> Problem:
    lhs, rhs = problem.lhs, problem.rhs
    planes = (*lhs.strided, *rhs.strided, problem.out, problem.indices)

    def axis(size: int, in_lhs: int | None, in_rhs: int | None, in_out: int) -> _Axis:
        places = [in_lhs] * _PLANES + [in_rhs] * _PLANES + [in_out] * 2
        strides = [
            plane.strides[place] if plane and place is not None else 0
            for plane, place in zip(planes, places, strict=True)
        ]
        blocked = tuple(
            place if place in (x.encoding.blocked_axis, x.encoding.row_axis) else None
            for x, place in ((lhs, in_lhs), (rhs, in_rhs))
        )
        return _Axis(size, tuple(strides), blocked)

    mn_axes = [
        axis(problem.rows, MN_AXIS, None, MN_AXIS),
        axis(problem.columns, None, MN_AXIS, K_AXIS),
    ]
    batch: list[_Axis] = []
    for place, size in enumerate(problem.batch, BATCH):
        outer = axis(size, place, place, place)
        for side in (0, 1):
            repeats_other = not any(outer.strides[_SIDES[1 - side]]) and not outer.blocked[1 - side]
            if repeats_other and (joined := mn_axes[side].extended(outer)):
                mn_axes[side] = joined
                break
        else:
            if batch and (joined := batch[-1].extended(outer)):
                batch[-1] = joined
            else:
                batch.append(outer)

    def operand(old: Operand, side: int) -> Operand:
        axes, first = [mn_axes[side], *batch], _SIDES[side].start
        strided = [
            plane and plane.with_strides([plane.strides[K_AXIS], *(x.strides[i] for x in axes)])
            for i, plane in enumerate(old.strided, first)
        ]
        moved = {x.blocked[side]: i for i, x in enumerate(axes, MN_AXIS)}
        blocked, rows = old.encoding.blocked_axis, old.encoding.row_axis
        encoding = old.encoding._replace(
            blocked_axis=moved.get(blocked, K_AXIS), row_axis=moved.get(rows, rows)
        )
        return Operand._make((encoding, *strided, old.tensor_scale, old.codebook))

    def result(plane: Plane, index: int) -> Plane:
        return plane.with_strides([x.strides[index] for x in (mn_axes[1], mn_axes[0], *batch)])

    return problem._replace(
        rows=mn_axes[0].size,
        columns=mn_axes[1].size,
        batch=tuple(x.size for x in batch),
        lhs=operand(lhs, 0),
        rhs=operand(rhs, 1),
        out=result(problem.out, -2),
        indices=problem.indices and result(problem.indices, -1),
    )
