"""A small model with awkward labels, and a server for it on loopback."""

import base64
import contextlib
import http.client
import json
import threading

import helpers
import numpy as np

import mkge_jax
from mkge_jax.web import app, editions

AWKWARD = [
    "<img src=x onerror=alert(1)>",
    '=1+"2", 3;',
    "tab\there\nand a line",
    "007",
    "1e3",
    "null",
    "head",
    "?",
    "../a/b?c=d&e#f%20+",
    "شاي 🍵\u2028zoë\\",
]
RELATION = 'goes  "with", <b>'


def mean_colour(images):
    return np.array([np.asarray(image).mean((0, 1)) / 255 - 0.4 for image in images])


def trained(tmp_path_factory):
    """The workdir. Item `i` has a picture in its colour, and a price."""
    return helpers.made_once(tmp_path_factory, "served", _train) / "served-shop"


def _train(root):
    items = [f"item{i}" for i in range(48 - len(AWKWARD))] + AWKWARD
    rows, entities = [], {}
    for i, item in enumerate(items):
        colour, kind = helpers.COLOURS[i % 6], helpers.KINDS[i // 6]
        rows += [(item, "has_colour", colour), (item, "is_a", kind), (item, RELATION, items[(i + 1) % 48])]
        picture = helpers.write_picture(root / f"pictures/{i}.png", colour, (300, 200) if i % 2 else (8, 8))
        name = "" if item in AWKWARD else f"Model {i}"
        entities[item] = mkge_jax.Entity(name, f"sturdy {colour} <i>{kind}</i>", (picture,), "item", {"price": i + 0.5})
    graph = mkge_jax.load_graph(rows, entities=entities)
    settings = {"dim": 16, "word_dim": 16, "hidden": 8, "epochs": 12, "eval_every": 12, "encoder_learning_rate": 0.01}
    config = mkge_jax.configure(graph, text_encoder="cnn", image_encoder=mean_colour, **settings)
    mkge_jax.train(config, graph, root / "served-shop", split=None)


def load(workdir):
    return mkge_jax.load(workdir, image_encoder=mean_colour)


def in_base64(content):
    return base64.b64encode(content).decode()


class Client:
    def __init__(self, port, source):
        self.port, self.source, self.address = port, source, f"http://127.0.0.1:{port}"

    def connect(self):
        return contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=300))

    def send(self, path, body=None, **headers):
        """The response and its content. With a body it is a POST."""
        with self.connect() as connection:
            method = "GET" if body is None else "POST"
            connection.request(method, path, body, {"Content-Type": "application/json", **headers})
            response = connection.getresponse()
            return response, response.read()

    def __call__(self, route, status=200, **request):
        """The JSON that a route gives, to a POST of the keywords if there are any."""
        response, content = self.send(f"/api/{route}", json.dumps(request) if request else None)
        assert response.status == status, content
        return json.loads(content)

    def decide(self, *decisions, status=200):
        """Each is an action and what it is about."""
        listed = [{"action": action, "about": about} for action, about in decisions]
        return self("decide", status, graph=self("status")["graph"], decisions=listed)

    def decided(self):
        return [(own["action"], tuple(own["about"])) for own in self("decisions")["decisions"]]


@contextlib.contextmanager
def serving(workdir, hosts=(), port=0):
    source = editions.Source(workdir, lambda: load(workdir))
    server = app.server(app.create(source, hosts, poll_seconds=0.05))
    with app.listen("127.0.0.1", port) as listener:
        client = Client(listener.getsockname()[1], source)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield client
        finally:
            server.should_exit = True
            thread.join()
