"""A scripted stand-in for a language model's endpoint, on loopback. No model is behind it."""

import json
import re
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Raw:
    """An answer that isn't an ordinary completion."""

    status: int = 200
    body: str = ""
    headers: dict = field(default_factory=dict)
    delay: float = 0


def completion(text, finish="stop"):
    choice = {"message": {"role": "assistant", "content": text}, "finish_reason": finish}
    return Raw(body=json.dumps({"model": "scripted", "choices": [choice], "usage": {"total_tokens": 500}}))


def job_of(request):
    """outline, specify, tests, tester, the name of a function, or the first word of a sentence to put as rules."""
    system, question = request["messages"][0]["content"], request["messages"][-1]["content"]
    if "grammar" in request:
        return "outline" if "who acts" in system else question.splitlines()[-1].split()[0]
    if function := re.search(r"Write `def (\w+)", question):
        return function[1]
    return "specify" if "specification" in system else "tests" if "write tests" in system else "tester"


@contextmanager
def scripted_endpoint(**script):
    """Each job has a list of replies, of which the last repeats. Gives the URL, and the requests as they come."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append(request | {"job": (job := job_of(request)), "key": self.headers["Authorization"]})
            reply = script[job][min(sum(each["job"] == job for each in requests), len(script[job])) - 1]
            if not isinstance(reply, Raw):
                reply = completion(reply if isinstance(reply, str) else json.dumps(reply))
            time.sleep(reply.delay)
            with suppress(OSError):
                self.send_response(reply.status)
                for name, value in reply.headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(reply.body.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1", requests
        finally:
            server.shutdown()


def code(text):
    return f"Here it is:\n```python\n{text}\n```\nI hope that helps."


RULES = {
    "start": "The robot is at x 2.",
    "rules": ["left and right change x by 1, within the corridor."],
    "rewards": "1 on arriving at x 9.",
    "ends": "x is 9.",
    "max_steps": 40,
    "assumptions": ["A wall stops the robot at <b>0</b>."],
}
ROBOT = {
    "name": "robot",
    "properties": [{"name": "x", "low": 0, "high": 9, "whole": True, "start": None}],
    "actions": ["left", "right"],
}
CASE = {
    "before": {"robot": {"x": 8}},
    "actions": {"robot": "right"},
    "after": {"robot": {"x": 9}},
    "rewards": {"robot": 1},
    "done": True,
}
STEP = """def step(state, actions):
    state["robot"]["x"] = max(0, state["robot"]["x"] + (1 if actions["robot"] == "right" else -1))
    return state"""
REWARD = 'def reward(before, actions, after, agent):\n    return 1 if after["robot"]["x"] == 9 else 0'
CORRIDOR = {
    "outline": ["I would rather write it in Python."],
    "specify": [{"entities": [ROBOT], **RULES}],
    "tests": [{"tests": [CASE, CASE | {"before": {"robot": {"x": 99}}}]}],
    "reset": [code('def reset():\n    return {"robot": {"x": 2}}')],
    "step": [code(STEP)],
    "reward": [code(REWARD)],
    "done": [code('def done(state):\n    return state["robot"]["x"] == 9')],
    "tester": [{"problems": []}],
}
LEAKY_STEP = code(STEP.replace("max(0, ", "("))
