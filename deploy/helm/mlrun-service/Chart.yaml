apiVersion: v2
name: mlrun-service
description: Launches ML training runs on Kubernetes, and keeps their true record
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.29.0-0"
