"""The sum of each packed review's word vectors, with no gradient."""

from torch import Tensor
from torch.nn import functional


def word_sums(words_VD: Tensor, tokens_T: Tensor, offsets: Tensor) -> Tensor:
    """[B, D]. On CUDA, `tokens_T` may go on past the last review, as it does in a graph."""
    if words_VD.is_cuda:
        from trainer.kernels import word_sums_triton

        return word_sums_triton.word_sums(words_VD, tokens_T, offsets)
    return functional.embedding_bag(tokens_T, words_VD, offsets, mode="sum", include_last_offset=True)
