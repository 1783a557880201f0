"""Each fast path against its reference. Without a GPU, Triton's kernels run in its interpreter."""

import itertools
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch import nn

import sdnet
from embeddings import adagrad_triton
from embeddings.plain import PlainTables
from embeddings.tables import TableSpec
from sdnet import SDNetError
from sdnet_core.lists import Matrix
from sdnet_core.pairs import PairSet
from sdnet_core.scoring.rows import HeadRows, ItemPart
from sdnet_core.scoring.topk import Limits, MinRating, top_k
from tests.support import ROOT, SMALL, unclipped
from trainer.engine.runtime import Runtime
from trainer.kernels import (
    conv_max_cpu,
    conv_max_triton,
    lstm_pool,
    lstm_pool_reference,
    lstm_pool_triton,
    top_k_cuda,
)
from trainer.kernels.adagrad import check_adagrad
from trainer.kernels.conv_max import check_conv_max as check_conv_max_kernel
from trainer.kernels.conv_max import conv_max
from trainer.kernels.conv_max_reference import conv_max_reference, responses
from trainer.kernels.shortlists_triton import Catalogue

pytestmark = pytest.mark.usefixtures("two_threads")
LENGTHS = st.lists(st.integers(0, 70), min_size=1, max_size=5)
EDGES = [0, 1, 2, 3, 33, 34, 35, 70, 0]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def triton_device(request):
    if request.param == "cpu" and "TRITON_INTERPRET" not in os.environ:
        pytest.skip("the GPU covers it")
    return request.param


def draw(lengths, window, filters, dim):
    random = torch.Generator().manual_seed(sum(lengths))
    words = torch.randn(140, dim, generator=random)
    words[0] = 0
    tokens = torch.randint(1, 140, (sum(lengths),), generator=random, dtype=torch.int32)
    offsets = torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32)
    return words.requires_grad_(), torch.randn(window, filters, dim, generator=random).requires_grad_(), tokens, offsets


def check_conv_max(back_end, inputs, device="cpu", kind=torch.float32):
    """Rounding may change a winner, so gradients are compared given the back end's own winners."""
    there = [tensor.detach().to(device, kind if tensor.is_floating_point() else None) for tensor in inputs]
    inputs = [rounded.float().cpu().requires_grad_() for rounded in there[:2]] + list(inputs[2:])
    maxima, winners = back_end.forward(*there)
    torch.testing.assert_close(maxima.cpu(), conv_max_reference(*inputs), atol=1e-3, rtol=0)
    chosen = torch.stack(
        [r.gather(1, w[:, None].long())[:, 0] for r, w in zip(responses(*inputs), winners.cpu(), strict=True)]
    )
    torch.testing.assert_close(maxima.cpu(), chosen, atol=1e-3, rtol=0)
    upstream = torch.randn(chosen.shape, generator=torch.Generator().manual_seed(0))
    found = back_end.backward(*there, winners, upstream.to(device))
    for ours, expected in zip(found, torch.autograd.grad(chosen, inputs[:2], upstream), strict=True):
        assert_near(ours, expected, 1e-5 if kind == torch.float32 else 2**-8)


def assert_near(found, expected, share):
    assert (found.cpu() - expected).norm() <= share * expected.norm() + 1e-6


@given(LENGTHS, st.integers(1, 4), st.sampled_from([1, 7, 130]), st.sampled_from([3, 64, 70]))
@example([0, 0], 3, 7, 3)
def test_conv_max_on_a_cpu(lengths, window, filters, dim):
    check_conv_max(conv_max_cpu, draw(lengths, window, filters, dim))


@pytest.mark.parametrize("shape", [([0, 0], 3, 7, 3), (EDGES, 3, 130, 64), (EDGES, 1, 1, 70), ([9, 40], 5, 7, 300)])
@pytest.mark.parametrize("kind", [torch.float32, torch.bfloat16])
def test_conv_max_in_triton(triton_device, shape, kind):
    if (triton_device, kind) == ("cpu", torch.bfloat16):
        pytest.skip("the interpreter cannot multiply bfloat16")
    check_conv_max(conv_max_triton, draw(*shape), triton_device, kind)


def test_the_reference_convolution_equals_one_review_at_a_time():
    words, filters, tokens, offsets = draw(EDGES, 3, 7, 5)
    reviews = [words[tokens[start:stop]] for start, stop in itertools.pairwise(offsets.tolist())]
    windows = [nn.functional.pad(review, (0, 0, 0, max(0, 3 - len(review)))).unfold(0, 3, 1) for review in reviews]
    expected = torch.stack([torch.einsum("wdk,kfd->wf", own, filters).amax(0) for own in windows])
    torch.testing.assert_close(conv_max_reference(words, filters, tokens, offsets), expected)


def test_autograd_reaches_words_and_filters():
    inputs = draw([5, 1, 0, 9], 3, 6, 4)
    found, expected = (
        torch.autograd.grad(f(*inputs).square().sum(), inputs[:2]) for f in (conv_max, conv_max_reference)
    )
    torch.testing.assert_close(found, expected)


def test_keeps_torch_to_its_threads():
    torch.set_num_threads(1)
    conv_max(*draw([4], 2, 2, 2))
    assert torch.get_num_threads() == 1


def check_lstm_pool(lengths, size, device="cpu", tf32=False):
    words, _, tokens, offsets = draw(lengths, 1, 1, 5)
    torch.manual_seed(size)
    network = nn.ParameterDict({"words": words, "queries": torch.randn(2, size)})
    lstms, upstream = nn.ModuleList(nn.LSTM(5, size) for _ in range(2)), torch.randn(len(lengths), 2, size)

    def results(pool, device, *more):
        parameters = [*network.to(device).parameters(), *lstms.to(device).parameters()]
        pooled = pool(network["words"], lstms, network["queries"], tokens.to(device), offsets.to(device), *more)
        return pooled, *torch.autograd.grad(pooled, parameters, upstream.to(device))

    expected = results(lstm_pool_reference.lstm_pool, "cpu")
    for ours, theirs in zip(results(lstm_pool.lstm_pool, device, tf32), expected, strict=True):
        assert_near(ours, theirs, 5e-3 if tf32 else 2e-5)


@given(LENGTHS, st.sampled_from([1, 6, 32, 42]))
@example([0, 0], 6)
def test_lstm_pool_on_a_cpu(lengths, size):
    check_lstm_pool(lengths, size)


@pytest.mark.parametrize("case", [([0, 0], 6, False), ([3, 0, 9] * 6, 6, False), ([12, 1], 32, True), ([5], 40, False)])
def test_lstm_pool_in_triton(triton_device, monkeypatch, case):
    monkeypatch.setattr(lstm_pool, "back_end", lambda *_: lstm_pool_triton)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)  # on a GPU, cuDNN takes the largest case
    check_lstm_pool(*case[:2], triton_device, case[2])


@pytest.mark.parametrize("dim", [1, 6, 16, 130])
def test_adagrad_in_triton(triton_device, dim):
    specs, random = [TableSpec("table", "id", 90, dim, init=0.5)], torch.Generator().manual_seed(0)
    found, expected = (PlainTables(specs, 0.1, torch.device(device)) for device in (triton_device, "cpu"))
    found.initialise(0), expected.initialise(0)
    places = torch.zeros(90, dtype=torch.int64, device=triton_device)
    for count in (150, 3, 0):
        ids, grad = torch.randint(90, (count,), generator=random), torch.randn(count, dim, generator=random)
        adagrad_triton.update(found.shards()[0], places, ids.to(triton_device), grad.to(triton_device), 0.1)
        expected.lookup({"id": ids})["table"].backward(grad)
    torch.testing.assert_close(found.shards()[0].tensors, expected.shards()[0].tensors, check_device=False)


def spoilt(function, place):
    """The function, with one of its results 10% too large."""
    return lambda *arguments: [1.1 * own if n == place else own for n, own in enumerate(function(*arguments))]


def fails_to_compile(*arguments):
    raise RuntimeError("out of resource: shared memory")


@pytest.mark.parametrize("name", ["convolution", "LSTM", "Adagrad", "top-K"])
def test_a_kernel_that_differs_from_its_reference_stops_the_run(triton_device, monkeypatch, name):
    device, update = torch.device(triton_device), adagrad_triton.update
    check, arguments, owner, function, wrong = {
        "convolution": (check_conv_max_kernel, (device, torch.float32, (3, 7, 5)), conv_max_triton, "backward", None),
        "LSTM": (lstm_pool.check_lstm_pool, (device, False, 5, (1, 6)), lstm_pool_triton, "forward", None),
        "Adagrad": (check_adagrad, (device, 6), adagrad_triton, "update", lambda *given: update(*given[:-1], 0.11)),
        "top-K": (top_k_cuda.check_top_k, (triton_device, 9), Catalogue, "shortlists", None),
    }[name]
    check(*arguments)
    way_out = "device=cpu" if name == "top-K" else "--set triton=false"
    monkeypatch.setattr(owner, function, wrong or spoilt(getattr(owner, function), 0))
    check(*arguments)  # once in a process
    with pytest.raises(SDNetError, match=f"{name} differs from its reference by .* Use {way_out}"):
        check.__wrapped__(*arguments)
    monkeypatch.setattr(owner, function, fails_to_compile)
    with pytest.raises(SDNetError, match=f"does not run here .*shared memory.* Use {way_out}"):
        check.__wrapped__(*arguments)


def test_operations_check_their_kernel_before_they_use_it(triton_device, monkeypatch):
    for module in ("trainer.kernels.conv_max", "trainer.engine.runtime"):
        monkeypatch.setattr(f"{module}.uses_triton", lambda device: True)
    monkeypatch.setattr(conv_max_triton, "forward", fails_to_compile)
    monkeypatch.setattr(adagrad_triton, "update", fails_to_compile)
    with pytest.raises(SDNetError, match="convolution"):
        conv_max(*(tensor.to(triton_device) for tensor in draw([4], 2, 3, 2)))
    with pytest.raises(SDNetError, match="Adagrad"):
        Runtime(torch.device(triton_device), print).tables([TableSpec("table", "id", 9, 3)], 0.1, "auto", 4)


def test_the_setting_turns_triton_and_cuda_graphs_off(dataset, tmp_path, monkeypatch):
    seen, on_gpu = [], Runtime(torch.device("cuda"), print)
    monkeypatch.setattr("trainer.engine.work._left_out", lambda *_: seen.append(on_gpu.replays) or PairSet())
    sdnet.train(dataset, tmp_path, model="mf", epochs=1, triton=False)
    assert seen == [False] and on_gpu.replays


@pytest.mark.gpu
@pytest.mark.parametrize("teacher", ["cnn", "lstm"])
def test_training_without_triton_gives_the_same_model(dataset, tmp_path, teacher):
    for triton in (True, False):
        settings = SMALL | {"epochs": 1, "device": "cuda", "precision": "fp32", "teacher": teacher, "triton": triton}
        sdnet.train(dataset, tmp_path / str(triton), **settings)
    np.testing.assert_allclose(unclipped(tmp_path / "True"), unclipped(tmp_path / "False"), atol=0.01)


def test_kernels_compile_for_an_h100():
    """The interpreter accepts code that the compiler refuses."""
    variables = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    done = subprocess.run(
        [sys.executable, "-m", "tests.support.compiling"], cwd=ROOT, env=variables, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    assert len(set(done.stdout.splitlines())) == 8


@pytest.mark.parametrize("case", ["plain", "all tied", "most seen", "few allowed", "none allowed", "least", "long"])
def test_the_gpu_gives_the_cpus_lists(triton_device, case):
    """On a CPU, Triton's interpreter rounds after each product, so the values are ones that it multiplies exactly."""
    is_real, random = triton_device == "cuda", np.random.default_rng(0)
    count, size, rank = (3000, 40_000, 30) if is_real else (9, 1500, 0 if case == "all tied" else 30)
    users, rows, gate = (random.normal(size=(n, 1 + rank)).astype(np.float32) for n in (count, size, size))
    if not is_real or case == "all tied":
        users, rows = (HeadRows((2 * values).round() / 2) for values in (users, rows * (case != "all tied")))
    else:
        users, rows = HeadRows(users), HeadRows(rows)
    known = Matrix(random.random((count, size), np.float32) < (0.99 if case == "most seen" else 5 / size))
    allowed = {"few allowed": np.arange(size) % 500 == 3, "none allowed": np.zeros(size, bool)}.get(case)
    least = MinRating(12, users.dense, lambda first: gate[first:][: 1200 if first == 0 else None])
    limits = Limits(known.indptr, known.indices, allowed, least if case == "least" else None)
    parts, k = [ItemPart(rows[:1200], 0), ItemPart(rows[1200:], 1200)], 300 if case == "long" else 4
    np.testing.assert_equal(
        top_k_cuda.unchecked_top_k(users, limits, parts, k, 2, triton_device), top_k(users, limits, parts, k)
    )


@pytest.mark.parametrize("rank", [3, 129, 200])
@pytest.mark.parametrize(("centre", "spread"), [(0, 1), (1, 1e-4), (0, 1e6), (0, 1e-9)])
def test_no_item_off_a_shortlist_passes_its_ceiling(triton_device, rank, centre, spread):
    """The cases are usual rows, rows that float16 cannot tell apart, and rows outside its range."""
    random = torch.Generator().manual_seed(rank)
    users, rows = (torch.randn(count, 1 + rank, generator=random) for count in (5, 1001))
    rows = centre + spread * rows
    _, items, ceilings = Catalogue(rows.to(triton_device), 8).shortlists(users.to(triton_device), 8)
    scores = users[:, :1].double() + rows[:, 0] + users[:, 1:].double() @ rows[:, 1:].double().T
    assert (scores.scatter(1, items.cpu(), -torch.inf).amax(1) <= ceilings.cpu()).all()
    if (centre, spread) == (0, 1):  # a loose ceiling would send every user back to the CPU
        assert (ceilings.cpu() < scores.topk(2).values[:, -1]).all()
