"""Each user's best items, on CUDA. The score matrix never reaches memory.

Items are put in groups. One kernel finds each group's largest score roughly, on the tensor cores. The best n items
lie in the best n groups, so a second kernel scores just those, in the CPU's order of operations.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn import functional

_GROUPS, _DIMS = 128, 64
_MAXIMA = {"USERS": 64, "num_warps": 4, "num_stages": 3}
_MEMBERS = 1024
_NO_SCORE = -(2.0**100)


@triton.jit  # type: ignore[untyped-decorator]
def _maxima(  # type: ignore[no-untyped-def]
    users, items, maxima, user_count, size,
    WIDTH: tl.constexpr, GROUPS: tl.constexpr, DIMS: tl.constexpr, USERS: tl.constexpr,
):  # fmt: skip
    """items is [blocks, size, GROUPS, WIDTH]: a step meets one member of each of a block's groups."""
    u = tl.minimum(tl.program_id(0) * USERS + tl.arange(0, USERS), user_count - 1).to(tl.int64)
    g, d = tl.arange(0, GROUPS), tl.arange(0, DIMS)
    block = items + tl.program_id(1).to(tl.int64) * size * GROUPS * WIDTH
    best = tl.full((USERS, GROUPS), float("-inf"), tl.float32)
    for member in range(size):
        total = tl.zeros((USERS, GROUPS), tl.float32)
        for first in range(0, WIDTH, DIMS):
            own_UD = tl.load(users + u[:, None] * WIDTH + first + d[None, :])
            theirs_GD = tl.load(block + (member * GROUPS + g[:, None]) * WIDTH + first + d[None, :])
            total = tl.dot(own_UD, tl.trans(theirs_GD), total)
        best = tl.maximum(best, total)
    tl.store(maxima + (u[:, None] * tl.num_programs(1) + tl.program_id(1)) * GROUPS + g[None, :], best)


@triton.jit  # type: ignore[untyped-decorator]
def _scores(  # type: ignore[no-untyped-def]
    users, columns, groups, scores, item_count, group_count,
    WIDTH: tl.constexpr, SIZE: tl.constexpr, MEMBERS: tl.constexpr,
):  # fmt: skip
    u = tl.program_id(0).to(tl.int64)
    place = tl.program_id(1) * (MEMBERS // SIZE) + tl.arange(0, MEMBERS // SIZE)[:, None]
    member, inside = tl.arange(0, SIZE)[None, :], place < group_count
    item = columns + tl.load(groups + u * group_count + place, mask=inside, other=0) * SIZE + member
    total = tl.load(item)
    for k in tl.range(1, WIDTH, loop_unroll_factor=4):
        total = tl.fma(tl.load(users + u * WIDTH + k), tl.load(item + k * item_count), total)
    tl.store(scores + (u * group_count + place) * SIZE + member, total + tl.load(users + u * WIDTH), mask=inside)


class Catalogue:
    """Items' rows, [I, 1 + K] with the bias first, laid out for shortlists of about `length`."""

    def __init__(self, rows: Tensor, length: int) -> None:
        self.count = len(rows)
        # This size makes as many groups to choose among as members to score.
        self._size = 1 << min(8, max(2, round(math.log2(self.count / length) / 2)))
        self._bias, self._norm = rows[:, 0].abs().max(), rows[:, 1:].norm(dim=1).max()
        rows = functional.pad(rows, (0, 0, 0, -self.count % (self._size * _GROUPS)))
        rows[self.count :, 0] = _NO_SCORE
        self._columns = rows.T.contiguous()
        high, low = _halves(rows)
        self._rough = _joined(high, low, high).unflatten(0, (-1, _GROUPS, self._size)).transpose(1, 2).contiguous()
        self._groups = len(rows) // self._size

    def values_each(self, length: int) -> int:
        """What `shortlists` holds for each user at once."""
        return self._groups + length * self._size

    def shortlists(self, users: Tensor, length: int) -> tuple[Tensor, Tensor, Tensor]:
        """The best scores, their items, and a ceiling on the other items' scores."""
        length, width = min(length, self.count), users.shape[1]
        high, low = _halves(functional.pad(users[:, 1:], (1, 0), value=1.0))
        rough, maxima = _joined(high, high, low), users.new_empty(len(users), self._groups)
        _maxima[triton.cdiv(len(users), _MAXIMA["USERS"]), len(self._rough)](
            rough, self._rough, maxima, len(users), self._size, rough.shape[1], _GROUPS, _DIMS, **_MAXIMA
        )
        groups = maxima.topk(min(length, self._groups), sorted=False).indices
        scores = users.new_empty(len(users), groups.shape[1] * self._size)
        _scores[len(users), triton.cdiv(scores.shape[1], _MEMBERS)](
            users, self._columns, groups, scores, self._columns.shape[1], groups.shape[1], width, self._size, _MEMBERS
        )
        best, places = scores.topk(length)
        items = groups.gather(1, places // self._size) * self._size + places % self._size
        # Twice what the halves leave out and the sums round away: once for a group left out, and once for those kept.
        reach = users[:, 0].abs() + self._bias + self._norm * users[:, 1:].norm(dim=1)
        ceilings = best[:, -1] + (2.0**-13 + width * 2.0**-19) * reach
        return best, items.clamp(max=self.count - 1), ceilings.fill_(-math.inf) if length == self.count else ceilings


def _halves(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Two bfloat16 values that hold 16 of each value's bits. Three of the four products between halves matter."""
    high = rows.bfloat16()
    return high, (rows - high).bfloat16()


def _joined(*halves: Tensor) -> Tensor:
    joined = functional.pad(torch.cat(halves, 1), (0, -sum(half.shape[1] for half in halves) % _DIMS))
    return joined if joined.is_cuda else joined.float()  # Triton's interpreter cannot multiply bfloat16
