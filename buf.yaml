version: v2
modules:
  - path: protos
  # `make` copies Google's common protos here, so that buf needs no network.
  - path: build/googleapis
    lint:
      ignore: [build/googleapis]
    breaking:
      ignore: [build/googleapis]
lint:
  use: [STANDARD, COMMENTS]
  except:
    # AIP methods return the resource itself.
    - RPC_RESPONSE_STANDARD_NAME
    - RPC_REQUEST_RESPONSE_UNIQUE
    # Nested enums have bare values (AIP-126), as in Google's message.
    - ENUM_VALUE_PREFIX
breaking:
  use: [FILE]
