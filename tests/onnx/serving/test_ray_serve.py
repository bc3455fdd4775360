import json

from tests.local_ray import on_ray  # noqa: F401

CODE = """
import json, runpy, sys, httpx
from ray import serve
serve.run(runpy.run_path("examples/ray_serve.py")["application"](sys.argv[1]))
client = httpx.Client(base_url="http://127.0.0.1:8000", timeout=60)
body = {"inputs": "the value", "parameters": {"max_new_tokens": 5, "seed": 1}}
stream = client.post("/generate_stream", json=body).text.split("data:")[-1]
refused = client.post("/predict", json={"inputs": "a"})
print(json.dumps([client.post("/", json=body).json(), json.loads(stream), refused.status_code]))
"""


def test_the_example_serves_under_ray(exported, on_ray):  # noqa: F811
    pair = exported("language")
    whole, streamed, status = json.loads(on_ray(CODE, pair.bundle).splitlines()[-1])
    expected = pair.engine.generate("the value", max_new_tokens=5, seed=1).text
    assert whole[0]["generated_text"] == streamed["generated_text"] == expected
    assert status == 422
