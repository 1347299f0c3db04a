"""`python serve.py MODEL_DIRECTORY`: one stage of a GPT-2 pipeline, placed by the launcher's variables.

Activations go from each stage to the next, and the last sends the likeliest token back to the first. That one answers
a POST of `{"prompt": TEXT, "count": N}` with `{"tokens": [...]}`.
"""

import json
import os
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import torch
import torch.distributed as dist
from safetensors import safe_open
from tokenizers import Tokenizer
from torch import nn
from transformers import GPT2Config, GPT2Model


class Stage:
    """A run of the model's layers. No other layer is read from the file."""

    def __init__(self, directory: Path) -> None:
        self.rank, self.last = dist.get_rank(), dist.get_world_size() - 1
        config = GPT2Config.from_pretrained(directory)
        config.n_layer //= dist.get_world_size()
        self.layers = range(self.rank * config.n_layer, (self.rank + 1) * config.n_layer)
        with torch.device("meta"):
            self.model = GPT2Model(config).eval()
        if self.rank != self.last:
            self.model.ln_f = nn.Identity()
        with safe_open(directory / "model.safetensors", "pt") as file:
            weights = {name: file.get_tensor(self._stored_name(name)) for name in self.model.state_dict()}
        if self.rank:
            weights["wpe.weight"] = torch.zeros_like(weights["wpe.weight"])  # The first stage has added the positions.
        self.model.load_state_dict(weights, assign=True)

    def _stored_name(self, name: str) -> str:
        parts = name.split(".")
        if parts[0] == "h":
            parts[1] = str(self.layers[int(parts[1])])
        return ".".join(["transformer", *parts])

    def generate(self, prompt: list[int], count: int) -> list[int]:
        dist.broadcast(torch.tensor([len(prompt), count]), 0)
        tokens, cache = [], None
        for _ in range(count):
            output = self.model(input_ids=torch.tensor([tokens[-1:] or prompt]), cache=cache)
            cache, token = output.cache, torch.tensor(0)
            dist.send(output.last_hidden_state, 1)
            dist.recv(token, self.last)
            tokens.append(int(token))
        return tokens

    def follow_one_request(self) -> None:
        dist.broadcast(sizes := torch.tensor([0, 0]), 0)
        (length, count), cache = sizes.tolist(), None
        for position in range(count):
            hidden = torch.empty(1, 1 if position else length, self.model.config.n_embd)
            dist.recv(hidden, self.rank - 1)
            output = self.model(inputs_embeds=hidden, cache=cache)
            cache, hidden = output.cache, output.last_hidden_state
            if self.rank == self.last:
                dist.send((self.model.wte.weight @ hidden[0, -1]).argmax(), 0)
            else:
                dist.send(hidden, self.rank + 1)


def serve(stage: Stage, tokenizer: Tokenizer) -> None:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            tokens = stage.generate(tokenizer.encode(request["prompt"]).ids, request["count"])
            self.send_response(HTTPStatus.OK)
            self.end_headers()
            self.wfile.write(json.dumps({"tokens": tokens}).encode())

    HTTPServer((os.environ["MOORAGE_ADDRESS"], int(os.environ["MOORAGE_PORT"])), Handler).serve_forever()


@torch.no_grad()
def main(directory: Path) -> None:
    dist.init_process_group(
        "gloo",
        init_method=f"tcp://{os.environ['MOORAGE_MASTER_ADDR']}:{os.environ['MOORAGE_MASTER_PORT']}",
        rank=int(os.environ["MOORAGE_NODE_RANK"]),
        world_size=int(os.environ["MOORAGE_NODE_COUNT"]),
    )
    stage = Stage(directory)
    print(f"layers: {list(stage.layers)}")
    dist.barrier()
    while os.environ["MOORAGE_HEADLESS"] == "1":
        stage.follow_one_request()
    serve(stage, Tokenizer.from_file(str(directory / "tokenizer.json")))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
