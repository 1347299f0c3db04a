"""`python call.py URL REQUESTS`: sends each request of a JSON object, and prints their statuses and answers.

A request has a `path`, and may have a `body` and a `token`, which names a file. $CA is the authority to trust.
"""

import json
import os
import ssl
import sys
import urllib.error
import urllib.request
from pathlib import Path


def call(url: str, path: str, body: object = None, token: str = "") -> tuple[int, str]:
    headers = {"Content-Type": "application/json"}
    if token:
        headers["Authorization"] = f"Bearer {Path(token).read_text()}"
    request = urllib.request.Request(url + path, None if body is None else json.dumps(body).encode(), headers)
    try:
        with urllib.request.urlopen(request, context=ssl.create_default_context(cadata=os.environ["CA"])) as answer:
            return answer.status, answer.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


if __name__ == "__main__":
    print(json.dumps({name: call(sys.argv[1], **request) for name, request in json.loads(sys.argv[2]).items()}))
