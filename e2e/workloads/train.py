"""`torchrun train.py DIRECTORY`: data-parallel training that resumes from its checkpoint. It knows nothing of Moorage.

Each batch depends on the rank and the step, and Adam has a memory, so the last weights tell whether every rank took
every step exactly once.
"""

import hashlib
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

STEPS, CHECKPOINT_EVERY, PAUSE_AFTER = 60, 20, 30


def digest(model: nn.Module) -> str:
    return hashlib.sha256(nn.utils.parameters_to_vector(model.parameters()).detach().numpy().tobytes()).hexdigest()


def batch(rank: int, step: int) -> tuple[torch.Tensor, torch.Tensor]:
    inputs = torch.randn(64, 8, generator=torch.Generator().manual_seed(1000 * step + rank))
    return inputs, inputs.sin().sum(dim=1, keepdim=True)


def pause_while(gate: Path) -> None:
    """The ranks keep talking, as in training, so that the loss of one breaks the others."""
    while True:
        closed = torch.tensor(int(gate.exists()))
        dist.all_reduce(closed)
        if not closed:
            return
        time.sleep(0.1)


def main(directory: Path) -> None:
    dist.init_process_group("gloo")
    rank, checkpoint, done = dist.get_rank(), directory / "checkpoint.pt", 0
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 64), nn.Tanh(), nn.Linear(64, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        done = saved["step"]
    # Without the flag, gradients are regrouped after a process's first step, and their sums round differently.
    parallel = DistributedDataParallel(model, find_unused_parameters=True)
    print(f"start: rank {rank} of {dist.get_world_size()} after step {done}")

    for step in range(done + 1, STEPS + 1):
        inputs, targets = batch(rank, step)
        optimizer.zero_grad()
        nn.functional.mse_loss(parallel(inputs), targets).backward()
        optimizer.step()
        if rank == 0 and step % CHECKPOINT_EVERY == 0:
            draft = checkpoint.with_suffix(".draft")
            torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}, draft)
            draft.rename(checkpoint)
        if step == PAUSE_AFTER:
            print(f"pause: {digest(model)}")
            pause_while(directory / "pause")
    print(f"end: {digest(model)}")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
