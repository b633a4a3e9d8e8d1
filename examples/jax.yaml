# From the repository's root: mlrunctl run -f examples/jax.yaml
display_name: JAX on digits
configs:
  user_configs: {lr: "1.0"}
spec:
  framework: JAX
  command: [python, examples/jax_digits.py, "--lr={lr}"]
  roles:
    worker: {replicas: 2}
