"""Links between users."""

import pyarrow as pa
import pyarrow.compute as pc


def links(friends: pa.Table) -> pa.Table:
    """Columns user_id and friend_id: each link in both directions, with repeats."""
    user, friend = (
        friends["user_id"].take(pc.list_parent_indices(friends["friends"])),
        pc.list_flatten(friends["friends"]),
    )
    is_link = pc.and_(pc.not_equal(pc.utf8_trim(friend, " "), ""), pc.not_equal(friend, user))
    one_way = pa.table({"user_id": user, "friend_id": friend}).filter(is_link)
    return pa.concat_tables([one_way, pa.table(one_way.columns[::-1], one_way.column_names)])
