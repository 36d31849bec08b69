"""Probes of the graph patches. Choosing a key is plain Python, so no graph is captured."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any, NoReturn

from vllm_compat import CannotRun, current_platform
from vllm_compat_patches._probing import preparing


def make_dispatcher(mode: str, sizes: Sequence[int], drafts: int, max_num_seqs: int) -> Any:
    """Upstream's dispatcher with its keys set. A real VllmConfig would need a model."""
    from vllm.config import CUDAGraphMode
    from vllm.v1.cudagraph_dispatcher import CudagraphDispatcher

    config = SimpleNamespace(
        compilation_config=SimpleNamespace(
            cudagraph_mode=CUDAGraphMode[mode],
            cudagraph_capture_sizes=sorted(sizes),
            max_cudagraph_capture_size=max(sizes),
            compile_sizes=[],
            is_attention_compiled_piecewise=lambda: True,
        ),
        scheduler_config=SimpleNamespace(max_num_seqs=max_num_seqs),
        speculative_config=SimpleNamespace(num_speculative_tokens=drafts) if drafts else None,
        num_speculative_tokens=drafts,
        lora_config=None,
        pad_for_cudagraph=lambda tokens: min(size for size in sizes if size >= tokens),
    )
    dispatcher = CudagraphDispatcher(config)
    dispatcher.initialize_cudagraph_keys(CUDAGraphMode[mode], drafts + 1)
    return dispatcher


def full_mode_padding() -> None:
    with preparing("the graph dispatcher"):
        dispatcher = make_dispatcher("FULL", [1, 2, 4, 6, 8], drafts=2, max_num_seqs=8)
        dispatcher.dispatch(3, uniform_decode=False, has_lora=False)
    for tokens in (3, 6):
        mode, key = dispatcher.dispatch(tokens, uniform_decode=True, has_lora=False)
        assert key in dispatcher.cudagraph_keys.get(mode, ()), f"{key} was never captured"


class _Dispatched(Exception):
    """Stops the runner at its question to the dispatcher, before it would capture anything."""


def _stop(*, uniform_decode: bool, **_: object) -> NoReturn:
    raise _Dispatched(bool(uniform_decode))


def _asks_for_uniform(step: Callable[[], object]) -> bool:
    try:
        step()
    except _Dispatched as asked:
        return bool(asked.args[0])
    raise CannotRun("the runner did not ask the graph dispatcher for a key")


def uniform_decode_capture() -> None:
    with preparing("vllm-omni's NPU runner"):
        import torch
        from vllm_omni.platforms.npu.worker import npu_ar_model_runner as omni

        computed = torch.zeros(1, dtype=torch.int32).numpy()
        runner = object.__new__(omni.NPUARModelRunner)
        vars(runner).update(
            has_talker_mtp=True,
            talker_mtp=omni.ACLGraphWrapper.__new__(omni.ACLGraphWrapper),
            device=torch.device(current_platform().device_type),
            compilation_config=SimpleNamespace(
                cudagraph_capture_sizes=[1], cudagraph_num_of_warmups=0
            ),
            model_config=SimpleNamespace(is_encoder_decoder=False),
            input_batch=SimpleNamespace(
                num_computed_tokens_cpu=computed, lora_id_to_lora_request={}
            ),
            cudagraph_dispatcher=SimpleNamespace(dispatch=_stop),
            speculative_config=None,
            uniform_decode_query_len=1,
            use_dcp=False,
            _pad_for_sequence_parallelism=lambda tokens: tokens,
        )
        captured = _asks_for_uniform(runner._capture_talker_mtp_graphs)
        computed[0] = 1
        decode = partial(
            runner._determine_batch_execution_and_padding,
            num_tokens=1,
            num_reqs=1,
            num_scheduled_tokens_np=torch.ones(1, dtype=torch.int32).numpy(),
            max_num_scheduled_tokens=1,
            use_cascade_attn=False,
        )
        served = _asks_for_uniform(decode)
    assert captured == served, f"captured with uniform={captured}, looked up with uniform={served}"
