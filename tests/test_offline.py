"""A network that is on this computer is loaded and run without one request to the hub."""

import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from star_reid.data.scenes import frame_of, scene
from star_reid.search.detectors import DEFAULT_NETWORK
from star_reid.vision import networks

pytestmark = pytest.mark.skipif(not networks.installed(), reason="needs the deep extra")

# What `transformers` 4 added to the settings of DETR when it saved them.
OLD_STYLE = dict(
    backbone="resnet50",
    backbone_config=None,
    backbone_kwargs=dict(in_chans=3, out_indices=[1, 2, 3, 4]),
    use_pretrained_backbone=True,
    use_timm_backbone=True,
)
ON_THE_HUB = {
    "named": OLD_STYLE | dict(backbone="microsoft/resnet-50", use_timm_backbone=False),
    "named for timm": OLD_STYLE | dict(backbone="hf-hub:timm/resnet50.a1_in1k"),
    "described for timm": dict(
        backbone_config=dict(model_type="timm_backbone", backbone="hf-hub:timm/resnet50.a1_in1k")
    ),
}
SMALL = dict(d_model=32, encoder_layers=1, decoder_layers=2, num_queries=5, id2label={0: "person"})
OTHER_FAMILIES = {
    "conditional_detr": ([1, 2, 3, 4], "ConditionalDetrImageProcessor"),
    "deformable_detr": ([2, 3, 4], "DeformableDetrImageProcessor"),
    "rt_detr": ([2, 3, 4], "RTDetrImageProcessor"),
}

USER = """
import json, sys, urllib.request, os
import numpy as np
from star_reid.search.detectors import Network
from star_reid.vision.networks import patch_tokens

frame, (detectors, descriptors) = np.load(sys.argv[1]), json.loads(sys.argv[2])
answers = {name: patch_tokens([frame], [1], path)[..., 0].tolist() for name, path in descriptors.items()}
for name, path in detectors.items():
    try:
        answers[name] = Network(path, min_score=0, rows=128).boxes(frame).tolist()
    except ValueError as error:
        answers[name] = str(error)
urllib.request.urlopen(os.environ["HF_ENDPOINT"] + "/done")
print(json.dumps(answers))
"""


class Recorder(BaseHTTPRequestHandler):
    """A hub that has nothing, and notes what it is asked."""

    def do_GET(self):
        self.server.asked.append(f"{self.command} {self.path}")
        self.send_response(200 if self.path == "/done" else 404)
        self.send_header("X-Error-Code", "RepoNotFound")
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_HEAD = do_POST = do_GET

    def log_message(self, *arguments):
        pass


def with_settings(source, folder, **changes):
    """A folder with the weights of `source`, and its settings changed."""
    folder.mkdir()
    (folder / networks.WEIGHTS).symlink_to(source / networks.WEIGHTS)
    shutil.copy(source / networks.PROCESSOR, folder)
    settings = networks.read_settings(source / networks.CONFIG) | changes
    (folder / networks.CONFIG).write_text(json.dumps(settings))
    return folder


def detector_folders(home):
    import transformers

    published = networks.folder_of(DEFAULT_NETWORK)
    folders = {"published": with_settings(published, home / "published"), "saved": home / "saved"}
    networks.build(published, "AutoModelForObjectDetection").model.save_pretrained(home / "saved")
    networks.image_processor(published).save_pretrained(home / "saved")
    for name, changes in ({"old style": OLD_STYLE} | ON_THE_HUB).items():
        folders[name] = with_settings(published, home / name, **changes)

    # Where a processor does not state its class, `transformers` reads the network's settings to find it.
    folders["bare processor"] = with_settings(published, home / "bare processor", **OLD_STYLE)
    processor = networks.read_settings(published / networks.PROCESSOR)
    del processor["image_processor_type"]
    (home / "bare processor" / networks.PROCESSOR).write_text(json.dumps(processor))

    transformers.set_seed(0)
    for family, (stages, processor) in OTHER_FAMILIES.items():
        backbone = transformers.TimmBackboneConfig(backbone="resnet10t", out_indices=stages)
        widths = dict(encoder_hidden_dim=32, decoder_in_channels=[32] * 3) if family == "rt_detr" else {}
        config = transformers.AutoConfig.for_model(family, backbone_config=backbone, **SMALL, **widths)
        transformers.AutoModelForObjectDetection.from_config(config).save_pretrained(home / family)
        getattr(transformers, processor)().save_pretrained(home / family)
        old = OLD_STYLE | dict(backbone="resnet10t", backbone_kwargs=dict(out_indices=stages))
        folders[family] = home / family
        folders[f"old {family}"] = with_settings(home / family, home / f"old {family}", **old)
    return folders


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    """What a fresh process got from each network, and what it asked of the hub meanwhile."""
    from huggingface_hub import constants

    home = tmp_path_factory.mktemp("offline")
    scene(home / "street.mp4", people=1, seconds=2)
    np.save(home / "frame.npy", frame_of(home / "street.mp4", 15))
    detectors = detector_folders(home) | {"by name": DEFAULT_NETWORK}
    networks.build(networks.DINOV2).model.save_pretrained(home / "tokens saved")
    descriptors = {
        "tokens by name": networks.DINOV2,
        "tokens published": with_settings(networks.folder_of(networks.DINOV2), home / "tokens published"),
        "tokens saved": home / "tokens saved",
    }
    with ThreadingHTTPServer(("127.0.0.1", 0), Recorder) as server:
        server.asked = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        variables = {
            n: v for n, v in os.environ.items() if not n.startswith(("HF_", "HUGGING", "TRANSFORMERS"))
        }
        variables |= dict(
            HF_ENDPOINT=f"http://127.0.0.1:{server.server_port}",
            HF_HOME=str(home / "hub"),
            HF_HUB_CACHE=constants.HF_HUB_CACHE,
            no_proxy="127.0.0.1",
        )
        line = [
            sys.executable,
            "-c",
            USER,
            home / "frame.npy",
            json.dumps([detectors, descriptors], default=str),
        ]
        done = subprocess.run(line, env=variables, capture_output=True, text=True)
        server.shutdown()
    shutil.rmtree(home)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), server.asked


def test_the_hub_is_asked_nothing(user):
    assert user[1] == ["GET /done"]  # the script's own last line, which shows that requests do arrive


@pytest.mark.parametrize(
    "name, like",
    [
        *((name, "by name") for name in ("published", "saved", "old style", "bare processor")),
        *((f"old {family}", family) for family in OTHER_FAMILIES),
        *((name, "tokens by name") for name in ("tokens published", "tokens saved")),
    ],
)
def test_every_way_of_storing_a_network_gives_the_same_answer(user, name, like):
    answers = user[0]
    assert isinstance(answers[name], list) and len(answers[name]) > 0, answers[name]
    assert answers[name] == answers[like]


@pytest.mark.parametrize("name", ON_THE_HUB)
def test_a_folder_that_needs_the_hub_is_refused(user, name):
    assert "would have to be looked up on the hub" in user[0][name]
