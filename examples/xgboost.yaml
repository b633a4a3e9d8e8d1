# From the repository's root: mlrunctl run -f examples/xgboost.yaml
display_name: XGBoost on digits
configs:
  user_configs: {max_depth: "4", eta: "0.3"}
spec:
  framework: XGBOOST
  command: [python, examples/xgboost_digits.py, "--max-depth={max_depth}", "--eta={eta}"]
  roles:
    worker: {replicas: 2}
