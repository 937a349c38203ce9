"""Package metadata. The settings of the development tools are in pyproject.toml."""

import re
from pathlib import Path

from setuptools import find_packages, setup

ROOT = Path(__file__).parent
README = ROOT / "README.md"
TENSORFLOW = ">=2.21,<2.23"
LINUX_X86 = "sys_platform == 'linux' and platform_machine == 'x86_64'"
ELSEWHERE = "sys_platform != 'linux' or platform_machine != 'x86_64'"


def read_version() -> str:
    """Reads the version without importing the package."""
    source = (ROOT / "tfpacbayes" / "__init__.py").read_text(encoding="utf-8")
    return re.findall(r'^__version__ = "(.+)"$', source, re.MULTILINE)[0]


setup(
    name="tfpacbayes",
    version=read_version(),
    description="Bayesian neural networks with PAC-Bayes certificates on their error",
    long_description=README.read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    author="The tfpacbayes authors",
    license="Apache-2.0",
    license_files=["LICENSE"],
    packages=find_packages(include=["tfpacbayes", "tfpacbayes.*"]),
    package_data={"": ["py.typed", "*.pyi", "*.json", "templates/*"]},
    python_requires=">=3.10,<3.14",
    install_requires=[
        "absl-py>=1.0",
        "beautifulsoup4>=4.13",  # It finds the encoding of tables and texts.
        # FarmHash codes categories as TensorFlow does, without that import. Both of these install
        # the module farmhash. TFX needs the first, which has no wheels for other platforms.
        f"pyfarmhash>=0.3.2; {LINUX_X86} and python_version >= '3.11'",
        f"cityhash>=0.4.8; {ELSEWHERE} or python_version < '3.11'",
        "filelock>=3.12",
        "h5py",
        "importlib_resources",  # tensorflow-datasets imports it without declaring it.
        "jinja2>=3.1",
        "keras>=3.12,<3.17",  # The audit reads private names: graph/either_keras.py.
        "keras-tuner>=1.4.8,<2",
        "lazy_loader>=0.4",
        "matplotlib>=3.8",
        "numpy>=1.26",
        "openpyxl>=3.1",
        "pandas>=2.1",
        "pillow>=10.1",
        "pyarrow>=14.0.1",  # Earlier ones could run code from a file.
        "scikit-learn>=1.7",
        "scipy>=1.11",
        # TensorFlow Probability imports distutils, which only setuptools provides from 3.12 on.
        "setuptools>=68; python_version >= '3.12'",
        "tensorboard",  # Keras's callback needs it, and TensorFlow no longer brings it.
        # Its 2.22 fails on the newest protobuf that tensorflow-datasets allows under Python 3.10.
        "tensorboard<2.22; python_version < '3.11'",
        f"tensorflow{TENSORFLOW}",
        # This release asks Google Cloud Storage for nothing, so it does not stall offline.
        "tensorflow-datasets>=4.9.10,<5",
        "tensorflow-probability>=0.25,<0.26",
        f"tf-keras{TENSORFLOW}",  # Each release requires the TensorFlow of its own minor version.
        "threadpoolctl",
        "tqdm",
    ],
    extras_require={
        "cuda": [f"tensorflow[and-cuda]{TENSORFLOW}"],
        # keras-hub needs Python 3.11. Under 3.10 the extra is empty, and --encoder says so.
        "encoders": [
            f"{requirement}; python_version >= '3.11'"
            for requirement in (
                "huggingface_hub>=0.30",
                "keras>=3.15,<3.16",  # keras-hub 0.32 does not import under 3.16.
                "keras-hub>=0.32,<0.33",  # encoders/ calls its converters and inner layers.
                "safetensors>=0.4",
                "sentencepiece>=0.2",
            )
        ],
        "dev": [
            "build",
            "grimp",
            "hypothesis",
            "import-linter>=2.18; python_version >= '3.11'",  # So `make lint` needs 3.11.
            "mpmath",
            # New releases of the checkers bring new rules, so they are raised on purpose.
            "mypy~=2.5.0",
            "psutil",
            "pytest>=8",
            "pytest-xdist>=3.2",
            "ruff~=0.17.8",
        ],
    },
    entry_points={"console_scripts": ["tfpacbayes = tfpacbayes.cli:main"]},
    classifiers=[
        "Development Status :: 3 - Alpha",
        "Intended Audience :: Science/Research",
        "Programming Language :: Python :: 3.10",
        "Programming Language :: Python :: 3.11",
        "Programming Language :: Python :: 3.12",
        "Programming Language :: Python :: 3.13",
        "Topic :: Scientific/Engineering :: Artificial Intelligence",
        "Typing :: Typed",
    ],
)
