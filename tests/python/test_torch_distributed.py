"""The back end on two processes, which talk by Gloo and may share one GPU."""

import copy
import importlib
from datetime import timedelta

import torch
from torch import distributed, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.nn import functional as F

import sailfin
from support import served


class Block(nn.Module):
    def __init__(self, norm):
        super().__init__()
        self.first, self.norm, self.second = nn.Conv2d(4, 8, 3), norm, nn.Conv2d(8, 4, 3)

    def forward(self, x):
        return self.second(F.interpolate(F.silu(self.norm(self.first(x))), scale_factor=2))


def train(model, batches):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for x in batches:
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()


def as_rank(rank, check, store, device):
    # Imported later, it would keep the group, whose threads then outlive Python.
    importlib.import_module("torch.distributed.nn")
    distributed.init_process_group("gloo", f"file://{store}", timedelta(minutes=5), 2, rank)
    if device == "cuda":
        torch.cuda.set_device(0)
    torch.manual_seed(0)
    # Steps, ranks, and then each rank's batch.
    check(rank, torch.randn(2, 2, 3, 4, 6, 6).to(device, torch.float64))
    distributed.barrier()
    distributed.destroy_process_group()


def check_sharded(rank, batches):
    whole = nn.Sequential(*(Block(nn.GroupNorm(2, 8)) for _ in range(2))).to(batches)
    sharded = copy.deepcopy(whole)
    mesh = DeviceMesh.from_group(distributed.group.WORLD, batches.device.type)
    for block in sharded:
        block.compile(backend="sailfin")
        fully_shard(block, mesh=mesh)
    fully_shard(sharded, mesh=mesh)
    with served():
        train(sharded, batches[:, rank])
    # One for each step, block and pass.
    assert sailfin.stats()["runs"] == 8
    train(whole, batches.flatten(1, 2))
    torch.testing.assert_close(
        [each.to_local() for each in sharded.parameters()],
        [each.chunk(2)[rank] for each in whole.parameters()],
    )


def check_synchronized(rank, batches):
    whole = Block(nn.BatchNorm2d(8)).to(batches)
    synchronized = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(whole))
    parallel = nn.parallel.DistributedDataParallel(synchronized)
    with served():
        train(torch.compile(parallel, backend="sailfin"), batches[:, rank])
    train(whole, batches.flatten(1, 2))
    # Their statistics are merged from each rank's, with an epsilon that may be rounded to f32.
    torch.testing.assert_close(synchronized.state_dict(), whole.state_dict(), rtol=1e-5, atol=1e-6)


def test_fsdp2_trains_as_one_process_does(device, tmp_path):
    torch.multiprocessing.spawn(as_rank, (check_sharded, tmp_path / "store", device), nprocs=2)


def test_sync_batch_norm_trains_as_one_process_does(cuda, tmp_path):
    """PyTorch has no such layer for a CPU."""
    torch.multiprocessing.spawn(as_rank, (check_synchronized, tmp_path / "store", cuda), nprocs=2)
