"""transformers' pipeline behind a plain FastAPI route. Its arguments are MODEL and THREADS."""

import sys

import torch
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel
from transformers import logging, pipeline

from xlnet_onnx.serving.app import bind

logging.set_verbosity_error()
logging.disable_progress_bar()
torch.set_num_threads(int(sys.argv[2]))
classify = pipeline("text-classification", sys.argv[1], device="cpu", top_k=None)
app = FastAPI()


class Request(BaseModel):
    inputs: str


@app.post("/")
def infer(request: Request):
    return classify(request.inputs)


listener = bind("127.0.0.1", 0)
listener.listen(2048)
print(f"Serving on http://127.0.0.1:{listener.getsockname()[1]}", file=sys.stderr, flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
