# From the repository's root: mlrunctl run -f examples/pytorch.yaml
display_name: PyTorch DDP on digits
configs:
  user_configs: {lr: "0.01", epochs: "20"}
spec:
  framework: PYTORCH
  command: [python, examples/pytorch_digits.py, "--lr={lr}", "--epochs={epochs}"]
  roles:
    worker: {replicas: 2}
  retries: 1
