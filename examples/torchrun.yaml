# From the repository's root: mlrunctl run -f examples/torchrun.yaml
display_name: PyTorch DDP on digits, under torchrun
spec:
  framework: PYTORCH
  command: [torchrun, examples/pytorch_digits.py]
  roles:
    worker: {replicas: 2, processes_per_replica: 2}
