# Stubs for both example clients. clients/go and clients/node each have a template of their own.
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
  - local: clients/node/node_modules/.bin/protoc-gen-es
    out: clients/node/src/gen
    opt: [target=ts, import_extension=js]
    include_imports: true
