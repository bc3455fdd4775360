"""The server under Ray Serve: python examples/ray_serve.py BUNDLE [REPLICAS]"""

import sys

from ray import serve

import xlnet_onnx

THREADS = 1  # for each replica


# Ray's default of 5 requests for a replica would leave few to share a batch.
@serve.deployment(ray_actor_options={"num_cpus": THREADS}, max_ongoing_requests=64)
@serve.ingress()
class Server:
    def __init__(self, engine: xlnet_onnx.Engine) -> None:
        self.engine = engine  # it travels as its bundle's path, so every replica has the same model

    def __serve_build_asgi_app__(self):
        return xlnet_onnx.create_app(self.engine)


def application(bundle: str, replicas: int = 1) -> serve.Application:
    return Server.options(num_replicas=replicas).bind(xlnet_onnx.load(bundle, threads=THREADS))


if __name__ == "__main__":
    serve.run(application(sys.argv[1], *map(int, sys.argv[2:])), blocking=True)
