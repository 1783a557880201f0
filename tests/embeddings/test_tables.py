"""Plain tables against torch's own autograd, TorchRec's against plain ones, and plans for GPUs."""

import math
from unittest import mock

import pytest
import torch
import torch.distributed as dist

from benchmarks.harness.gloo import on_workers
from embeddings import adagrad_cpu
from embeddings.plain import PlainTables, reference_update
from embeddings.tables import TableSpec
from sdnet import SDNetError
from sdnet_core.storage.location import Location
from trainer.engine import checkpoints
from trainer.engine.runtime import Runtime
from trainer.engine.tensors import write_tensors

SPECS = [
    TableSpec("wide", "user", 11, 8, init=0.5),
    TableSpec("odd", "user", 11, 3, init=0.5),
    TableSpec("few", "items", 2, 4, init=0.5),  # fewer rows than workers
    TableSpec("state", "user", 11, 2, learnt=False),
]
CPU = torch.device("cpu")


def take_steps(tables, runtime):
    rank, workers = runtime.rank, runtime.workers
    tables.initialise(seed=7)
    random, mine = torch.Generator().manual_seed(0), slice(rank * 12 // workers, (rank + 1) * 12 // workers)
    sizes = {"user": 11, "items": 2}
    batches = [{key: torch.randint(n, (12,), generator=random)[mine] for key, n in sizes.items()} for _ in range(4)]
    for step, ids in enumerate(tables.prefetching(batches, lambda ids: ids)):
        rows = tables.lookup(ids if step != 1 else ids | {"items": 1 - ids["items"]})  # once, not what was prefetched
        loss = ((rows["wide"][:, :4] * rows["few"]).sum(1) + rows["odd"].sum(1) - 1).square().mean()
        tables.accumulate({"state": (ids["user"], rows["odd"][:, :2])})
        loss.backward()
    tables.set_learning_rate(0.03)
    # Workers have different numbers of rows here, and the last has none.
    sequences, share = torch.tensor([[-1, 4, 4], [10, 0, 4]]), runtime.share(2)
    own = sequences[share.rows]
    (share.scale * tables.lookup_sequences("user", own)["wide"].sum(1).sin().sum()).backward()
    bags = tables.lookup_pooled("user", own[:, 1:].flatten(), 2 * torch.arange(len(own) + 1))
    (share.scale * bags["odd"].sin().sum()).backward()
    tables.accumulate({"state": (own[:, 1], bags["state"])})
    tables.lookup({"user": own[:0, 0]})["wide"].sum().backward()


def test_plain_tables_follow_row_wise_adagrad_and_add_to_state():
    tables = PlainTables(SPECS, 0.1, CPU)
    tables.initialise(seed=1)
    wide, _, _, state = (shard.tensors["weights"] for shard in tables.shards())
    expected, squares, user = wide.clone().requires_grad_(), torch.zeros(11, 1), torch.tensor([3, 5, 3, 3])
    for _ in range(3):
        rows = tables.lookup({"user": user})
        rows["wide"].pow(3).sum().backward()
        tables.accumulate({"state": (user, torch.ones(4, 2))})
        (grad,) = torch.autograd.grad(expected[user].pow(3).sum(), expected)
        squares += grad.square().mean(1, keepdim=True)
        expected.data -= 0.1 * grad / (squares.sqrt() + 1e-8)
    torch.testing.assert_close(wide, expected.data)
    assert state[:, 0].tolist() == (3 * user.bincount(minlength=11)).tolist()


@pytest.mark.parametrize("ids", [[], [4, 0, 9], [3, 5, 3, 3]])
def test_the_cpus_update_equals_the_reference_and_leaves_the_gradient_alone(ids):
    grad, found = torch.randn(len(ids), 3, generator=torch.Generator().manual_seed(0)), []
    for update in (adagrad_cpu.update, reference_update):
        (shard,), given = PlainTables(SPECS[1:2], 0.1, CPU).shards(), grad.clone()
        for rate in (0.1, 0.03):
            update(shard, torch.zeros(11).long(), torch.tensor(ids).long(), given, rate)
        found.append((shard.tensors, given))
    torch.testing.assert_close(*found)


def test_sequence_and_pooled_lookups_equal_indexing():
    tables = PlainTables(SPECS, 0.1, CPU)
    tables.fill("wide", lambda ids: torch.tensor(ids)[:, None] + torch.arange(8.0))
    wide, ids = torch.arange(11)[:, None] + torch.arange(8.0), torch.tensor([[-1, 3, 3], [0, 10, 3]])
    torch.testing.assert_close(tables.lookup_sequences("user", ids)["wide"], wide[ids] * (ids >= 0)[..., None])
    pooled = tables.lookup_pooled("user", ids[1], torch.tensor([0, 2, 2, 3]), torch.tensor([1.0, 2, 3]))["wide"]
    torch.testing.assert_close(pooled, torch.stack([wide[0] + 2 * wide[10], 0 * wide[0], 3 * wide[3]]))


def compare_on_worker(runtime, whole, plain):
    for sharding in ("row-wise", "table-wise"):
        tables = runtime.tables(SPECS, 0.1, sharding, 12)
        take_steps(tables, runtime)
        held = dict.fromkeys(whole, 0)
        for shard in tables.shards():
            held[shard.spec.name] = rows = len(shard.tensors["weights"])
            assert rows == shard.spec.rows if sharding == "table-wise" else rows <= 4
            expected = {name: t[shard.start : shard.start + rows] for name, t in whole[shard.spec.name].items()}
            torch.testing.assert_close(shard.tensors, expected)
        assert runtime.sum(torch.tensor(list(held.values()))).tolist() == [spec.rows for spec in SPECS]
        alone = {"items": torch.tensor([runtime.rank % 2])}
        torch.testing.assert_close(tables.lookup(alone), plain.lookup(alone))
        check_ids_are_sent_ahead(tables)
        check_no_worker_answers_for_all(tables, plain)


def check_ids_are_sent_ahead(tables):
    from embeddings.sharded.collection import Lookup

    batches, sent = [{"items": torch.tensor([n % 2])} for n in range(4)], []
    with mock.patch.object(Lookup, "send_ids", autospec=True, side_effect=Lookup.send_ids) as send_ids:
        for ids in tables.prefetching(batches, lambda ids: ids):
            tables.lookup(ids)
            sent.append(send_ids.call_count)
    assert sent == [2, 3, 4, 4]


@torch.no_grad()
def check_no_worker_answers_for_all(tables, plain):
    """All three workers ask for 60 rows of the first shard, as they might in an export."""
    ids, answered = {"items": torch.arange(60) // 30}, []
    for lookup in tables._collections[1].module._lookups:  # of the table "few"
        lookup.register_forward_hook(lambda module, features, rows: answered.append(rows.numel() // 4))
    with mock.patch("embeddings.sharded.tables._ROUND_VALUES", 1):
        torch.testing.assert_close(tables.lookup(ids), plain.lookup(ids))
    assert max(answered, default=0) <= 1.5 * 60


def check_only_touched_rows_are_averaged(runtime):
    words, small = torch.zeros(3, 5000, 2), torch.arange(12.0).view(3, 4)
    words[0, 7], words[1, 7, 1], words[2, 4999, 0] = 3, 6, math.nan
    own = [words[runtime.rank].clone(), small[runtime.rank].clone(), small[runtime.rank, 0].clone()]
    with mock.patch.object(dist, "all_reduce", wraps=dist.all_reduce) as all_reduce:
        runtime.average(own)
    torch.testing.assert_close(own, [words.mean(0), small.mean(0), small[:, 0].mean()], equal_nan=True)
    assert [call.args[0].nbytes for call in all_reduce.call_args_list] == [5000, 4 * (2 * 2 + 4 + 1)]


def check_all_workers_write_a_checkpoint_at_once(runtime, folder):
    def write_once_all_are_writing(folder, path, *arguments):
        if path.startswith("large"):
            dist.barrier()
            written.append(path)
        return write_tensors(folder, path, *arguments)

    tables, written = runtime.tables([TableSpec("large", "user", 300, 4)], 0.1, "auto", 12), []
    with mock.patch.object(checkpoints, "write_tensors", write_once_all_are_writing):
        parts = checkpoints._write_tensors(Location.of(folder), {}, tables.shards(), runtime)["large"]
    assert [part.rows for part in parts] == [100] * 3 and written == [parts[runtime.rank].path]


def check_on_worker(runtime, folder):
    assert list(runtime.map(lambda n: (n, runtime.rank), range(4))) == [(0, 0), (1, 1), (2, 2), (3, 0)]
    runtime.broadcast(values := torch.full((2, 3), 1.0 + runtime.rank).T)
    assert (values == 1).all() and runtime.once(lambda: runtime.rank) == 0
    take_steps(plain := PlainTables(SPECS, 0.1, CPU), Runtime(CPU, print))
    compare_on_worker(runtime, {shard.spec.name: shard.tensors for shard in plain.shards()}, plain)
    check_only_touched_rows_are_averaged(runtime)
    check_all_workers_write_a_checkpoint_at_once(runtime, folder)


def test_sharded_tables_equal_plain_ones(tmp_path):
    """With every other check that needs a group of workers, since starting one is slow."""
    on_workers(3, check_on_worker, tmp_path)


# As many users and items as Amazon 2023 has.
LARGE = [
    TableSpec("user_ratings", "user", 54_500_000, 2, learnt=False),
    TableSpec("user_private", "user", 54_500_000, 128),
    TableSpec("item_shared", "item", 48_200_000, 256),
    TableSpec("item_bias", "item", 48_200_000, 1),
    TableSpec("sample", "sample", 30_000, 2, learnt=False),
]


def gpu_plan(sharding, gigabytes, hosts=(8, 8)):
    from embeddings.sharded.plan import Hardware, make_plan

    devices = [f"cuda:{n}" for count in hosts for n in range(count)]
    return make_plan(LARGE, sharding, Hardware(devices, math.gcd(*hosts), gigabytes << 30), 1024)


@pytest.mark.parametrize(("sharding", "shards"), [("row-wise", 16), ("table-wise", 1)])
def test_plans_for_two_hosts_of_eight_gpus(sharding, shards):
    plan = gpu_plan(sharding, 80)
    for spec in LARGE:
        placed = plan[spec.name].sharding_spec.shards
        assert plan[spec.name].compute_kernel == "fused" and len(placed) == shards
        assert sum(shard.shard_sizes[0] for shard in placed) == spec.rows
        assert all(shard.placement.device() == torch.device("cuda", shard.placement.rank() % 8) for shard in placed)


@pytest.mark.parametrize(("gigabytes", "hosts"), [(80, (8, 8)), (80, (8,) * 4), (24, (4, 4)), (40, (8, 4, 1))])
def test_auto_gives_every_worker_an_equal_share(gigabytes, hosts):
    from embeddings.sharded.plan import bytes_by_worker

    held = bytes_by_worker(gpu_plan("auto", gigabytes, hosts), LARGE, sum(hosts))
    total = sum(4 * spec.rows * (spec.stored_dim + spec.learnt) for spec in LARGE)
    assert held == pytest.approx([total / sum(hosts)] * sum(hosts), rel=1e-4)


def test_shards_go_to_the_gpus_that_workers_have_on_unequal_hosts():
    shards = gpu_plan("row-wise", 80, hosts=(8, 4))["item_shared"].sharding_spec.shards
    assert [shard.placement.device().index for shard in shards] == [*range(8), *range(4)]


@pytest.mark.parametrize(("sharding", "gigabytes", "fix"), [("table-wise", 24, "=row-wise"), ("auto", 4, "--workers")])
def test_tables_too_large_for_the_gpus_are_refused(sharding, gigabytes, fix):
    with pytest.raises(SDNetError, match=fix):
        gpu_plan(sharding, gigabytes)
