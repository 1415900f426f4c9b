"""Hand the version, author and requirements in settings.ini to setuptools, and put the course into the wheel."""

import json
from configparser import ConfigParser
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

parser = ConfigParser()
parser.read(Path(__file__).with_name("settings.ini"), encoding="utf-8")
settings = parser["DEFAULT"]


def listed(key: str) -> list[str]:
    return settings[key].strip().splitlines()


class WithCourse(build_py):
    """Copies the manual, and the notebooks without their outputs, for `star-reid notebooks` to hand out."""

    def run(self) -> None:
        super().run()
        sources = [*Path("docs").glob("**/[!.]*.*"), *Path("nbs").glob("**/[!.]*.ipynb")]
        for source in [] if self.editable_mode else sources:
            content = source.read_bytes()
            if source.suffix == ".ipynb":
                notebook = json.loads(content)
                notebook["cells"] = [c | dict(outputs=[]) if "outputs" in c else c for c in notebook["cells"]]
                content = json.dumps(notebook).encode()
            target = Path(self.build_lib, "star_reid", "course_files", source)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(content)


setup(
    cmdclass=dict(build_py=WithCourse),
    version=settings["version"],
    author=settings["author"],
    install_requires=listed("requirements"),
    extras_require={extra: listed(f"{extra}_requirements") for extra in ("train", "deep", "dask", "dev")},
)
