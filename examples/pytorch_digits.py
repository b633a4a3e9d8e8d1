"""Trains a small network on scikit-learn's digits with DDP, and resumes from its checkpoint."""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--lr", type=float, default=0.01)
parser.add_argument("--epochs", type=int, default=20)
args = parser.parse_args()


def report(line):
    """torchrun's processes share their replica's output, so only the first of them prints."""
    if os.environ.get("LOCAL_RANK", "0") == "0":
        print(line)


dist.init_process_group("gloo")
report(f"rank {dist.get_rank()} of {dist.get_world_size()} has joined")

images, labels = load_digits(return_X_y=True)
split = train_test_split(images.astype("float32") / 16, labels, random_state=0)
x, x_test, y, y_test = map(torch.as_tensor, split)
data = TensorDataset(x, y)
sampler = DistributedSampler(data)
batches = DataLoader(data, batch_size=32, sampler=sampler)

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
optimizer = torch.optim.Adam(model.parameters(), lr=args.lr)

checkpoint = Path(os.environ.get("MLRUN_CHECKPOINT_DIR", "."), "digits.pt")
epochs_done = 0
if checkpoint.exists():
    saved = torch.load(checkpoint)
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    epochs_done = saved["epoch"]
    report(f"resuming after epoch {epochs_done}")

parallel_model = nn.parallel.DistributedDataParallel(model)
for epoch in range(epochs_done + 1, args.epochs + 1):
    sampler.set_epoch(epoch)
    total_loss = 0.0
    for inputs, targets in batches:
        loss = nn.functional.cross_entropy(parallel_model(inputs), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total_loss += loss.item()
    if dist.get_rank() == 0:
        # Renamed into place, so that a kill never leaves half a checkpoint.
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": epoch}
        torch.save(state, checkpoint.with_suffix(".tmp"))
        checkpoint.with_suffix(".tmp").replace(checkpoint)
    report(f"mlrun-metric step={epoch} loss={total_loss / len(batches):.4f}")

accuracy = (model(x_test).argmax(dim=1) == y_test).float().mean().item()
report(f"mlrun-metric step={args.epochs} accuracy={accuracy:.4f}")
report(f"final accuracy: {accuracy:.1%}")
dist.barrier()
dist.destroy_process_group()
