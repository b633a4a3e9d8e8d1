# From the repository's root: buf generate --template clients/go/buf.gen.yaml
version: v2
clean: true
inputs:
  - directory: protos
plugins:
  - local: protoc-gen-go
    out: clients/go/gen
    opt: paths=source_relative
  - local: protoc-gen-go-grpc
    out: clients/go/gen
    opt: paths=source_relative
