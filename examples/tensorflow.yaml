# From the repository's root: mlrunctl run -f examples/tensorflow.yaml
display_name: TensorFlow with a parameter server on digits
configs:
  user_configs: {lr: "0.5"}
spec:
  framework: TENSORFLOW
  command: [python, examples/tensorflow_digits.py, "--lr={lr}"]
  roles:
    ps: {replicas: 1}
    worker: {replicas: 2}
