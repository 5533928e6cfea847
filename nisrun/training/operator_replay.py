"""Record a step on the CPU as a list of operator calls, and replay them on reused buffers.

This is the only module that uses private names of PyTorch. `replay` imports it on first use, and
falls back to eager steps if anything in it fails.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, partial
from threading import Lock
from typing import Any, NamedTuple

import torch
from torch import Tensor, UntypedStorage
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from nisrun.training.replay import Step

_RECORDING_LOCK = Lock()  # a dispatch mode saves and restores global flags


class _Call(NamedTuple):
    """One operator call. `outputs` are the tensors that it allocated: none if it is in place."""

    operator: OpOverload
    args: list[Any]
    kwargs: dict[str, Any]
    outputs: list[Tensor]


def _get_address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _list_tensors(value: Any) -> list[Tensor]:
    if isinstance(value, list | tuple):
        return [tensor for each in value for tensor in _list_tensors(each)]
    return [value] if isinstance(value, Tensor) else []


def _map_tensors(function: Callable[[Tensor], Tensor], value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_map_tensors(function, each) for each in value]
    return function(value) if isinstance(value, Tensor) else value


class _Recorder(TorchDispatchMode):
    """Collects the calls that write to memory. Views are left out, as their results persist."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[_Call] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # otherwise the first call imports the compiler, which takes seconds

    def __torch_dispatch__(
        self, operator: OpOverload, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = operator(*args, **(kwargs or {}))
        if operator.is_view or torch.Tag.inplace_view in operator.tags:
            return result
        addresses = set(map(_get_address, _list_tensors(args)))
        outputs = [each for each in _list_tensors(result) if _get_address(each) not in addresses]
        if outputs or operator._schema.is_mutable:
            args, outputs = _map_tensors(Tensor.detach, (args, outputs))
            self.calls.append(_Call(operator, args, kwargs or {}, outputs))
        return result


def _reuse_buffers(calls: list[_Call]) -> Iterator[_Call]:
    """The calls, with each output in the buffer of its size that was released last.

    That buffer is still in the processor's cache, which memory from the allocator seldom is.
    """
    operands = [_list_tensors([call.args, call.outputs]) for call in calls]
    last_use = {_get_address(t): index for index, each in enumerate(operands) for t in each}
    buffers: dict[int, UntypedStorage] = {}
    released: dict[int, list[UntypedStorage]] = defaultdict(list)

    def relocate_tensor(tensor: Tensor) -> Tensor:
        if (buffer := buffers.get(_get_address(tensor))) is None:
            return tensor
        return tensor.new_empty(0).set_(
            buffer, tensor.storage_offset(), tensor.shape, tensor.stride()
        )

    for index, call in enumerate(calls):
        for storage in (output.untyped_storage() for output in call.outputs):
            available = released[storage.nbytes()]
            buffers[storage.data_ptr()] = available.pop() if available else storage
        args, outputs = _map_tensors(relocate_tensor, (call.args, call.outputs))
        yield call._replace(args=args, outputs=outputs)
        for address in map(_get_address, operands[index]):
            if last_use[address] == index and address in buffers:
                released[buffers[address].nbytes()].append(buffers.pop(address))


@cache
def _find_out_variant(operator: OpOverload) -> tuple[OpOverload, list[str]] | None:
    """The overload of `operator` that writes into given tensors, and the names of those."""
    expected = [(each.name, each.type) for each in operator._schema.arguments]
    for name in operator.overloadpacket.overloads():
        overload = getattr(operator.overloadpacket, name)
        arguments = overload._schema.arguments
        out_names = [each.name for each in arguments if each.is_out]
        if out_names and expected == [(a.name, a.type) for a in arguments if not a.is_out]:
            return overload, out_names
    return None


def _bind_call(call: _Call) -> Step:
    operator, args, kwargs, outputs = call
    if not outputs:
        return partial(operator._op, *args, **kwargs)
    if variant := _find_out_variant(operator):
        overload, out_names = variant
        return partial(overload._op, *args, **kwargs, **dict(zip(out_names, outputs, strict=True)))
    return lambda: torch._foreach_copy_(outputs, _list_tensors(operator(*args, **kwargs)))


def record_operators(step: Step) -> Step:
    """Run `step` once, and return a function that repeats its operator calls."""
    with _RECORDING_LOCK, _Recorder() as recorder:
        step()
    functions = [_bind_call(call) for call in _reuse_buffers(recorder.calls)]

    def replay_step() -> None:
        with torch._C._AutoDispatchBelowADInplaceOrView():
            for function in functions:
                function()

    return replay_step
