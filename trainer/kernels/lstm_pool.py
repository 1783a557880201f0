"""LSTMs with attention over packed reviews, in one operation (equations 13 to 20).

Shapes: N LSTMs with H units and G = 4H gates, in torch's order; V words of D dimensions; B reviews with T tokens in
all. What a word adds to the gates is worked out once a word, not once a token. A review with no tokens gives zeros.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from trainer.kernels import lstm_pool_reference
from trainer.kernels.back_ends import back_end

MOST_FUSED_UNITS = 32  # on CUDA. Larger LSTMs outgrow most cards' shared memory, and are cuDNN's to run.


def lstm_pool(
    words_VD: Tensor, lstms: nn.ModuleList, queries_NH: Tensor, tokens_T: Tensor, offsets: Tensor, tf32: bool = False
) -> Tensor:
    """Each LSTM's states, weighted by their softmax against its query: [B, N, H]."""
    if words_VD.is_cuda and queries_NH.shape[1] > MOST_FUSED_UNITS:
        return lstm_pool_reference.lstm_pool(words_VD, lstms, queries_NH, tokens_T, offsets)
    if not words_VD.is_cuda:
        distinct, tokens_T = tokens_T.unique(return_inverse=True)
        words_VD = words_VD.index_select(0, distinct)
    inward, recurrent_NGH, *biases = map(torch.stack, zip(*(lstm.parameters() for lstm in lstms), strict=True))
    gates_VNG = functional.linear(words_VD, inward.flatten(0, 1), (biases[0] + biases[1]).flatten())
    inputs = gates_VNG.unflatten(1, biases[0].shape), recurrent_NGH, queries_NH, tokens_T, offsets
    pooled_BNH: Tensor = _LstmPool.apply(*inputs, back_end("lstm_pool", words_VD.device), tf32)
    return pooled_BNH


class _LstmPool(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, *arguments: Any) -> Any:
        *inputs, context.back_end, context.tf32 = arguments
        pooled_BNH, *kept = context.back_end.forward(*inputs, context.tf32)
        context.save_for_backward(*inputs, pooled_BNH, *kept)
        return pooled_BNH

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Any:
        found = context.back_end.backward(*context.saved_tensors, gradients[0].contiguous(), context.tf32)
        return *found, None, None, None, None
