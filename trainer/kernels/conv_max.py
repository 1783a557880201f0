"""Convolution and max-pooling over packed reviews, in one operation (equations 10 and 11, before bias and ReLU).

Shapes: V words of D dimensions, F filters over windows of K words, B reviews with T tokens in all.
Windows never cross reviews. A review shorter than the window is padded with zero vectors; so is one with no
tokens. Row `PAD_TOKEN` of the word table must be zero, and it gets no gradient.
"""

from typing import Any

import torch
from torch import Tensor

from trainer.kernels.back_ends import back_end


def conv_max(words_VD: Tensor, filters_KFD: Tensor, tokens_T: Tensor, offsets: Tensor, bf16: bool = False) -> Tensor:
    """Each filter's largest response in each review, [B, F]. Review b is `tokens[offsets[b]:offsets[b + 1]]`.

    With `bf16`, a GPU rounds what it multiplies to that type.
    """
    kind = torch.bfloat16 if bf16 and words_VD.is_cuda else words_VD.dtype
    maxima_BF: Tensor = _ConvMax.apply(words_VD, filters_KFD, tokens_T, offsets, kind)
    return maxima_BF


class _ConvMax(torch.autograd.Function):
    """Only a filter's winning window has a gradient, so backward needs its position and nothing more."""

    @staticmethod
    def forward(context: Any, *arguments: Any) -> Any:
        words_VD, filters_KFD, tokens_T, offsets, kind = arguments
        inputs = words_VD.to(kind), filters_KFD.to(kind), tokens_T, offsets
        maxima_BF, winners_BF = back_end("conv_max", inputs[0].device).forward(*inputs)
        context.save_for_backward(*inputs, winners_BF)
        return maxima_BF

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Any:
        backward = back_end("conv_max", gradients[0].device).backward
        return *backward(*context.saved_tensors, gradients[0].contiguous()), None, None, None
