"""The real pretrained network: where it comes from, what is refused, and the models that are made with it."""

import hashlib
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

import star_reid as sr
from star_reid.cli import main
from star_reid.data.walkers import walker, walkers
from star_reid.steps.tokens import Tokens
from star_reid.vision import networks
from star_reid.vision.networks import DINOV2, patch_tokens

pytestmark = pytest.mark.skipif(not networks.installed(), reason="needs the deep extra")

DATA = walkers(4, n_frames=1)
STILL = DATA[0].frames, DATA[0].masks


def run(*words):
    return CliRunner().invoke(main, list(map(str, words)))


def edit_settings(folder, **changes):
    path = folder / networks.CONFIG
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def change_one_weight(folder):
    from safetensors.numpy import load_file, save_file

    arrays = load_file(folder / networks.WEIGHTS)
    # Only one channel, since layer normalisation would cancel a shift of them all.
    arrays["embeddings.patch_embeddings.projection.bias"][0] += 1
    save_file(arrays, folder / "changed", dict(format="pt"))
    (folder / "changed").replace(folder / networks.WEIGHTS)


def relative_error(got, wanted):
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


@pytest.fixture
def copy(tmp_path):
    """The real network in a folder of the user's."""
    yield shutil.copytree(networks.folder_of(DINOV2), tmp_path / "my network")
    shutil.rmtree(tmp_path / "my network", ignore_errors=True)


@pytest.fixture
def tiny(tmp_path):
    import transformers

    config = transformers.Dinov2Config(hidden_size=8, num_hidden_layers=3, num_attention_heads=2)
    transformers.set_seed(0)
    transformers.Dinov2Model(config).save_pretrained(tmp_path / "tiny")
    return tmp_path / "tiny"


@pytest.fixture
def no_connections(monkeypatch):
    networks.folder_of(DINOV2)
    tried = []

    def refuse(*arguments):
        tried.append(arguments)
        raise OSError("there is no network in this test")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    yield
    assert tried == []


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A fitted model's file, and its distances."""
    path = tmp_path_factory.mktemp("deep") / "deep.model"
    model = sr.DeepFusion(cache=False).fit(DATA)
    model.save(path)
    return path, model.distances(DATA[:1], DATA[1:3])


# What the network gives


@pytest.mark.parametrize("dtype, tolerance", [("float32", 1e-4), ("bfloat16", 0.05)])
def test_tokens_are_the_librarys_in_either_data_type(dtype, tolerance, monkeypatch, no_connections):
    import torch
    import transformers

    frame, folder = walker(3, n_frames=1).frames[0], networks.folder_of(DINOV2)
    large = cv2.resize(frame, (84, 224), interpolation=cv2.INTER_CUBIC)
    pixels = networks.image_processor(DINOV2)(
        large, do_resize=False, do_center_crop=False, return_tensors="pt"
    )
    with torch.inference_mode():
        states = transformers.AutoModel.from_pretrained(folder)(**pixels, output_hidden_states=True)
    monkeypatch.setenv("STAR_REID_DTYPE", dtype)
    for layer, tokens in zip((4, 8), patch_tokens([frame], (4, 8))[0], strict=True):
        wanted = states.hidden_states[layer][0, 1:].numpy().reshape(16, 6, 384)
        assert relative_error(tokens, wanted) < tolerance


def test_the_cache_keeps_the_data_types_apart(tiny, monkeypatch, cache):
    rows = []
    for name in ("float32", "bfloat16"):
        monkeypatch.setenv("STAR_REID_DTYPE", name)
        rows.append(sr.DeepFusion([], weights=tiny).describe(DATA[:1]))
    assert len(list(cache.glob("descriptors/*"))) == 2 and not np.array_equal(*rows)


def test_the_data_type_can_be_chosen_after_a_network_has_run(tiny, monkeypatch):
    import torch

    rows = []
    for name in ("float32", "bfloat16", "float32"):
        monkeypatch.setenv("STAR_REID_DTYPE", name)
        assert networks.load(tiny).model.dtype == getattr(torch, name)
        rows.append(Tokens(tiny)(*STILL))
    assert np.array_equal(rows[0], rows[2]) and 0 < relative_error(rows[1], rows[0]) < 0.05


@pytest.mark.parametrize(
    "feature, wanted", [("avx512bf16", "bfloat16"), ("amx-bf16", "bfloat16"), ("avx2", "float32")]
)
def test_bfloat16_is_the_default_only_on_a_cpu_with_its_instructions(feature, wanted, monkeypatch):
    import torch

    monkeypatch.delenv("STAR_REID_DTYPE", raising=False)
    features = {"avx512bf16": False, "amx-bf16": False} | {feature: True}
    monkeypatch.setattr(networks, "get_host_cpu_features", lambda: features)
    monkeypatch.setattr(
        networks, "_has_bfloat16_instructions", networks._has_bfloat16_instructions.__wrapped__
    )
    assert [networks.dtype_name(device) for device in ("cpu", "cpu:0", torch.device("cpu"))] == [wanted] * 3
    assert [networks.dtype_name(device) for device in ("cuda:1", "mps", 0)] == ["float32"] * 3


def test_an_unknown_data_type_is_refused(tiny, monkeypatch):
    monkeypatch.setenv("STAR_REID_DTYPE", "float16")
    with pytest.raises(ValueError, match="STAR_REID_DTYPE must be float32 or bfloat16, not 'float16'"):
        sr.DeepFusion([], weights=tiny).describe(DATA[:1])


def test_a_folder_gives_what_the_name_gives(copy, no_connections):
    assert Tokens(copy).digest() == Tokens().digest()
    assert Tokens()(*STILL).shape == (1, 3 * 8 * 2 * 384)
    assert np.array_equal(Tokens(copy)(*STILL), Tokens()(*STILL))
    assert sr.DeepFusion(weights=copy).pipeline().matcher.priors[-1] == "tokens"


def test_threads_and_company_do_not_change_a_descriptor():
    together = sr.DeepFusion([], n_jobs=2, cache=False).describe(DATA[:4])
    alone = sr.DeepFusion([], n_jobs=1, cache=False).describe(DATA[2:3])
    assert np.array_equal(together[2:3], alone)


@pytest.mark.parametrize("shape", [(128, 64), (128, 20), (24, 200)])
def test_any_shape_of_frame_and_an_empty_mask(shape):
    frames = np.zeros((1, *shape, 3), np.uint8)
    rows = Tokens(layers=1)(frames, np.zeros((1, *shape), bool))
    assert rows.shape == (1, 8 * 2 * 384) and np.isfinite(rows).all()


def test_tokens_alone_tell_walkers_apart_far_better_than_chance():
    assert (
        sr.benchmark(sr.DeepFusion([], prior=False), walkers(20, n_frames=1), 3).rank(1) > 0.4
    )  # chance: 0.1


@pytest.mark.parametrize("family", networks.FAMILIES)
def test_every_family_that_is_offered_gives_tokens(family, tmp_path):
    import torch
    import transformers

    torch.manual_seed(0)
    shape = dict(hidden_size=16, intermediate_size=16, num_hidden_layers=3, num_attention_heads=2)
    seeing = shape | dict(image_size=32, patch_size=4)
    settings = dict(vision_config=seeing, text_config=shape) if family in ("clip", "siglip") else seeing
    config = transformers.AutoConfig.for_model(family, **settings)
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path)
    grey = np.full((128, 48, 3), 128, np.uint8)
    marked = grey.copy()
    marked[42:46, 26:30] = 255
    before, after = patch_tokens([grey, marked], [1], tmp_path)[:, 0]
    assert np.linalg.norm(after - before, axis=-1).argmax() == np.ravel_multi_index((5, 3), (16, 6))


# What is never loaded


def test_pickled_weights_are_not_opened(tiny):
    import torch
    from safetensors.torch import load_file

    arrays = load_file(tiny / networks.WEIGHTS)
    torch.save(arrays, tiny / "adapter_model.bin")
    edit_settings(tiny, transformers_weights="adapter_model.bin")
    with pytest.raises(ValueError, match=r"but only model\.safetensors is loaded"):
        networks.build(tiny)

    edit_settings(tiny, transformers_weights=None)
    (tiny / "adapter_model.bin").rename(tiny / "pytorch_model.bin")
    (tiny / networks.WEIGHTS).unlink()
    with pytest.raises(ValueError, match=r"has no model\.safetensors"):
        networks.build(tiny)

    (tiny / networks.INDEX).write_text(
        json.dumps(dict(weight_map=dict.fromkeys(arrays, "pytorch_model.bin")))
    )
    with pytest.raises(ValueError, match="only safetensors in its own folder"):
        networks.build(tiny)


def test_weights_in_several_files_are_loaded(tiny, tmp_path):
    import transformers

    transformers.AutoModel.from_pretrained(tiny).save_pretrained(tmp_path / "cut", max_shard_size="20KB")
    assert len(networks.network_files(tmp_path / "cut")) > 2
    assert np.array_equal(Tokens(tmp_path / "cut")(*STILL), Tokens(tiny)(*STILL))


def test_code_in_a_networks_folder_is_never_run(tiny, tmp_path, no_connections):
    wanted, trace = Tokens(tiny)(*STILL), tmp_path / "it ran"
    (tiny / "own.py").write_text(f"open({str(trace)!r}, 'w').close()")
    own = dict(AutoConfig="own.Config", AutoModel="own.Model")
    edit_settings(tiny, auto_map=own, attn_implementation="someone/attention")
    assert np.array_equal(Tokens(tiny)(*STILL), wanted)

    edit_settings(tiny, model_type="own")
    with pytest.raises(ValueError, match="needs code of its own, which is never run"):
        networks.build(tiny)
    with pytest.raises(ValueError, match="of the type 'own'"):
        Tokens(tiny)(*STILL)
    assert not trace.exists()


def test_damaged_files_are_named(tiny):
    (tiny / networks.WEIGHTS).write_bytes((tiny / networks.WEIGHTS).read_bytes()[:-100])
    with pytest.raises(ValueError, match=r"cannot load the network .*tiny"):
        Tokens(tiny)(*STILL)
    (tiny / networks.CONFIG).write_text("{")
    with pytest.raises(ValueError, match=r"config\.json is damaged"):
        Tokens(tiny)(*STILL)


WITHOUT_THE_EXTRA = """
import sys
from importlib.machinery import PathFinder

absent, find = {"torch", "transformers", "huggingface_hub", "safetensors", "timm", "torchvision"}, PathFinder.find_spec
PathFinder.find_spec = lambda name, *where: None if name in absent else find(name, *where)

from click.testing import CliRunner
import star_reid as sr
from star_reid.cli import main

data = sr.load_dataset("walkers", n_people=2, n_frames=1)
assert sr.ready().distances(data, data).shape == (4, 4)
for call in (lambda: sr.DeepFusion().fit(data), lambda: sr.ready("deep"), lambda: sr.load_model(sys.argv[1])):
    try:
        call()
    except ImportError as error:
        print(error)
result = CliRunner().invoke(main, ["benchmark", "walkers", "--method", "deep"])
assert result.exit_code == 1
print(result.stderr.strip())
"""


def test_without_the_extra_the_error_says_what_to_install(saved):
    said = subprocess.check_output([sys.executable, "-c", WITHOUT_THE_EXTRA, saved[0]], text=True)
    assert ['pip install ".[deep]"' in line for line in said.splitlines()] == [True] * 4, said


# The download


class Hub(BaseHTTPRequestHandler):
    """As much of the hub as its client needs, for one network whose files are the server's."""

    COMMIT = "1" * 40

    def do_GET(self):
        files, path = self.server.files, self.path.partition("?")[0]
        self.server.asked.append(f"{self.command} {path} {self.headers['User-Agent']}")
        if "/resolve/" in path:
            body = files[path.rpartition("/")[2]]
        elif "/tree/" in path:
            listed = [dict(type="file", path=name, size=len(files[name]), oid="2" * 40) for name in files]
            body = json.dumps(listed).encode()
        else:
            body = json.dumps(dict(id=DINOV2, sha=self.COMMIT)).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", hashlib.sha1(path.encode()).hexdigest())
        self.send_header("X-Repo-Commit", self.COMMIT)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path):
    """A hub on this computer with the real files, and a new user who asks it for their digest."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.files = {path.name: path.read_bytes() for path in networks.folder_of(DINOV2).iterdir()}
    server.files |= {"pytorch_model.bin": b"a pickle", "own.py": b"code"}
    server.asked = []
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "HUGGING"))}
    address = f"http://127.0.0.1:{server.server_port}"
    own = dict(HF_HOME=str(tmp_path / "hub"), HF_ENDPOINT=address, no_proxy="127.0.0.1")

    def digest(**variables):
        script = f"from star_reid.vision.networks import digest; print(digest({DINOV2!r}))"
        line = [sys.executable, "-c", script]
        return subprocess.run(
            line, env=inherited | own | variables, capture_output=True, text=True, timeout=300
        )

    yield SimpleNamespace(files=server.files, asked=server.asked, digest=digest)
    server.shutdown()
    server.server_close()
    shutil.rmtree(tmp_path / "hub", ignore_errors=True)


def test_the_first_download_says_its_size_and_is_the_last(hub):
    first = hub.digest()
    assert f"Downloading {DINOV2} (88 MB)" in first.stderr, first.stderr
    assert first.stdout.strip() == networks.digest(DINOV2)
    assert not [line for line in hub.asked if ".bin" in line or ".py" in line or "torch/" in line]
    hub.asked.clear()
    second = hub.digest()
    assert (second.stdout, second.stderr, hub.asked) == (first.stdout, "", [])


def test_a_network_with_only_a_pickle_is_not_downloaded(hub):
    del hub.files[networks.WEIGHTS]
    assert "weights in other formats are not loaded" in hub.digest().stderr
    assert not [line for line in hub.asked if line.startswith("GET") and "/resolve/" in line]


def test_offline_before_the_first_download_says_so(hub):
    last_line = hub.digest(HF_HUB_OFFLINE="1").stderr.splitlines()[-1]
    assert "could not be downloaded" in last_line and "offline" in last_line and hub.asked == []


# Model files and the cache


def test_a_model_file_names_the_weights_and_their_digest(saved, no_connections):
    path, distances = saved
    with np.load(path) as arrays:
        header = json.loads(arrays["header"].item())
    assert header["params"]["weights"] == DINOV2 and header["networks"] == [networks.digest(DINOV2)]
    assert "device" not in header["params"]
    assert np.array_equal(sr.load_model(path).distances(DATA[:1], DATA[1:3]), distances)


def test_a_model_file_takes_a_copy_of_its_weights_and_refuses_others(saved, copy):
    path, distances = saved
    assert np.array_equal(sr.load_model(path, weights=copy).distances(DATA[:1], DATA[1:3]), distances)
    change_one_weight(copy)
    with pytest.raises(ValueError, match="fitted with other weights"):
        sr.load_model(path, weights=copy)
    with pytest.raises(ValueError, match="neither a folder nor"):
        sr.load_model(path, weights=copy / "gone")


def test_overwritten_weights_are_not_mistaken_for_the_old_ones(tiny, tmp_path):
    model = sr.DeepFusion([], weights=tiny).fit(DATA)
    model.save(tmp_path / "a.model")
    cached = model.describe(DATA[:1])
    change_one_weight(tiny)
    assert relative_error(sr.DeepFusion([], weights=tiny).describe(DATA[:1]), cached) > 0.1
    with pytest.raises(ValueError, match="fitted with other weights"):
        sr.load_model(tmp_path / "a.model")


# The device and the command


def test_the_device_reaches_the_network(saved):
    import torch

    path, distances = saved
    model = sr.load_model(path, device=torch.device("cpu"), cache=False)
    assert np.array_equal(model.distances(DATA[:1], DATA[1:3]), distances)
    for elsewhere in (model.set_params(device="cuda:99"), sr.DeepFusion(device="abacus")):
        with pytest.raises(ValueError, match="device must be one that this computer has"):
            elsewhere.describe(DATA[:1])


def test_on_a_gpu():
    import torch

    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    assert relative_error(Tokens(device="cuda")(*STILL), Tokens()(*STILL)) < 0.05


def test_the_command_trains_scores_and_searches(tmp_path, write_frames):
    for still in DATA:
        write_frames(tmp_path / "people" / f"p{still.person}" / f"c{still.camera}", still.frames)
    people, path = tmp_path / "people", tmp_path / "deep.model"
    scored = run("benchmark", "folder", people, "--method", "deep", "--trials", 1, "--json")
    assert scored.exit_code == 0, scored.output
    trained = run("train", "folder", people, "--method", "deep", "--set", "vote=2", "--out", path)
    assert "DeepFusion fitted" in trained.stderr and sr.load_model(path).vote == 2
    line = "search", path, people / "p2/c1", people, "--csv", "--top", 2
    found = run(*line, "--device", "cpu")
    assert found.exit_code == 0 and found.stdout.splitlines()[1].count("c1") >= 2, found.output
    refused = run(*line, "--device", "abacus", "--no-cache")
    assert refused.exit_code == 1 and "device must be one that this computer has" in refused.stderr
