"""The floor: a grpc.aio server on uvloop whose one method does nothing. Prints its address."""

import grpc
import uvloop


async def nothing(request: bytes, context: object) -> bytes:
    return b""


async def serve() -> None:
    server = grpc.aio.server()
    handlers = {"Call": grpc.unary_unary_rpc_method_handler(nothing)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Empty", handlers)])
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    print(f"127.0.0.1:{port}", flush=True)
    await server.wait_for_termination()


if __name__ == "__main__":
    uvloop.run(serve())
