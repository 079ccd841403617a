"""A CPU stream that captures and replays as CUDA does: a replay repeats the operations and runs no Python."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from raykt.training.stream import CaptureError, Stream


def get_written_tensors(operation, arguments, options):
    named = dict(zip((argument.name for argument in operation._schema.arguments), arguments, strict=False)) | options
    written = [a.name for a in operation._schema.arguments if a.alias_info and a.alias_info.is_write]
    if "fused_adam" in operation.name():  # its schema does not mark the step counts
        written.append("state_steps")
    return tree_leaves([named[name] for name in written if name in named])


class Recorder(TorchDispatchMode):
    def __init__(self, reject_read_backs):
        super().__init__()
        self.reject_read_backs = reject_read_backs
        self.calls = []
        self.undo_log = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        options = options or {}
        if operation is torch.ops.aten._local_scalar_dense.default and self.reject_read_backs:
            raise CaptureError("a value is read back")
        self.undo_log += [(t, t.detach().clone()) for t in get_written_tensors(operation, arguments, options)]
        result = operation(*arguments, **options)
        self.calls.append((operation, arguments, options, result))
        return result

    def replay(self):
        """Write each result over the recorded one, so that all addresses stay fixed."""
        for operation, arguments, options, recorded in self.calls:
            if operation.is_view:
                continue
            detached = tree_map_only(torch.Tensor, lambda tensor: tensor.data, (arguments, options))
            result = operation(*detached[0], **detached[1])
            for old, new in zip(tree_leaves(recorded), tree_leaves(result), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.data.copy_(new)


class RecordingStream(Stream):
    supports_graphs = True

    def __init__(self, reject_read_backs=False):
        self._reject_read_backs = reject_read_backs

    def activate(self):
        return torch.backends.mkldnn.flags(enabled=False, allow_tf32=None)  # its LSTM keeps state outside tensors

    def capture(self, function):
        recorder = Recorder(self._reject_read_backs)
        random_state = torch.get_rng_state()
        try:
            with recorder:
                function()
        finally:
            for tensor, saved in reversed(recorder.undo_log):
                tensor.data.copy_(saved)
            torch.set_rng_state(random_state)
        return recorder.replay
