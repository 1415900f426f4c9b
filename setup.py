"""Hand the version, author and requirements in settings.ini to setuptools."""

from configparser import ConfigParser
from pathlib import Path

from setuptools import setup

parser = ConfigParser()
parser.read(Path(__file__).with_name("settings.ini"), encoding="utf-8")
settings = parser["DEFAULT"]


def listed(key: str) -> list[str]:
    return settings[key].strip().splitlines()


setup(
    version=settings["version"],
    author=settings["author"],
    install_requires=listed("requirements"),
    extras_require={extra: listed(f"{extra}_requirements") for extra in ("train", "dask", "dev")},
)
