# From the repository's root: buf generate --template clients/node/buf.gen.yaml
version: v2
clean: true
inputs:
  - directory: protos
plugins:
  - local: clients/node/node_modules/.bin/protoc-gen-es
    out: clients/node/src/gen
    opt: [target=ts, import_extension=js]
    include_imports: true
