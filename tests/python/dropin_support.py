"""Calls cuDNN, MIOpen or the drop-in as a C program would, with PyTorch's tensors for memory."""

import ctypes
import functools
import os
import sys
from ctypes import byref, c_double, c_float, c_int, c_size_t, c_void_p
from pathlib import Path
from unittest import mock

import pytest
import torch

import sailfin
from support import output_of

FOLDER = Path(sailfin.__file__).parent / "sailfin-dropin"
COMMAND = FOLDER.parent / "sailfin"
TOOLKIT = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
FLOATS = torch.float32, torch.float64, torch.float16, torch.bfloat16
TOLERANCES = dict(zip(FLOATS, (2e-5, 1e-12, 3e-3, 2.5e-2), strict=True))

# A stand-in for NVIDIA's library, for the run of these tests that test_dropin_forwarding.py starts.
TWIN = os.environ.get("SAILFIN_TEST_TWIN")
alone = pytest.mark.skipif(TWIN is not None, reason="it is about the drop-in by itself")


class CallError(Exception):
    def __init__(self, name, status):
        super().__init__(f"{name} returned {status}")
        self.name, self.status = name, status


def _argument(value):
    if isinstance(value, torch.Tensor):
        return c_void_p(value.data_ptr())
    if isinstance(value, list | tuple):
        return (c_int * (len(value) + 1))(*value)
    return c_double(value) if isinstance(value, float) else value


class Library:
    """`library.SetStream(...)` calls that function, and raises unless it succeeds."""

    def __init__(self, path, prefix, device="cpu"):
        self.file, self.prefix, self.device = ctypes.CDLL(str(path)), prefix, device
        self.spoil = lambda name, arguments: arguments

    def status(self, name, *arguments):
        function = getattr(self.file, self.prefix + name)
        return function(*map(_argument, self.spoil(name, arguments)))

    def __getattr__(self, name):
        def call(*arguments):
            if status := self.status(name, *arguments):
                raise CallError(name, status)

        return call

    def answer(self, kind, name, *arguments):
        """What the function writes through its last argument."""
        value = kind()
        getattr(self, name)(*arguments, byref(value))
        return value.value

    def create(self, kind):
        return c_void_p(self.answer(c_void_p, f"Create{kind}Descriptor"))

    @functools.cached_property
    def handle(self):
        with mock.patch.dict(os.environ, SAILFIN_DROPIN_DEVICE=self.device):
            return c_void_p(self.answer(c_void_p, "Create"))

    def tensor(self, x):
        descriptor = self.create("Tensor")
        setter = "SetTensorNdDescriptor" if self.prefix == "cudnn" else "SetTensorDescriptor"
        getattr(self, setter)(descriptor, self.type_of(x), x.dim(), x.shape, x.stride())
        return descriptor

    def pair(self, x):
        return self.tensor(x), x

    def type_of(self, x):
        codes = (0, 1, 2, 9) if self.prefix == "cudnn" else (1, 6, 0, 5)
        return codes[FLOATS.index(x.dtype)]

    def last_error(self):
        message = ctypes.create_string_buffer(1000)
        self.file.cudnnGetLastErrorString(message, c_size_t(len(message)))
        return message.value.decode()

    def memory(self, count):
        """Bytes, and their count."""
        return torch.empty(count, dtype=torch.uint8, device=self.device), c_size_t(count)


def dropin(name, device="cpu"):
    """With the vendor's library absent, so that nothing else can have served a call."""
    prefix = "cudnn" if "cudnn" in name else "miopen"
    if not FOLDER.exists():
        pytest.skip("the drop-in was not built")
    library = Library(FOLDER / name, prefix, device)
    with mock.patch.dict(os.environ, SAILFIN_CUDNN=TWIN or "absent", SAILFIN_MIOPEN="absent"):
        library.create("Tensor")
    return library


def nvidias_path():
    folders = [TOOLKIT / "lib64", TOOLKIT / "lib"]
    folders += [Path(each) / "nvidia/cudnn/lib" for each in sys.path]
    found = [each / "libcudnn.so.9" for each in folders if (each / "libcudnn.so.9").exists()]
    # A process can have only one release's sub-libraries, and PyTorch may have loaded its own.
    return found[-1] if found else pytest.skip("NVIDIA's cuDNN 9 is not installed")


def factor(value, x):
    return byref(c_double(value) if x.dtype == torch.float64 else c_float(value))


def laid_out(values, layout, device):
    """Channels `first` or `last`, or first at an `odd` address."""
    if layout == "last":
        return values.movedim(1, -1).contiguous().to(device).movedim(-1, 1)
    room = torch.empty(values.numel() + 1, dtype=values.dtype, device=device)
    return (room[1:] if layout == "odd" else room[:-1]).view(values.shape).copy_(values)


class Draw:
    """Tensors of one random type and layout, and the factors of one result."""

    def __init__(self, random, device, dtypes=FLOATS):
        self.device, self.dtype = device, random.choice(dtypes)
        self.layout = random.choice(["first", "last", "last", "odd"])
        self.alpha, self.beta = random.choice([(1, 0), (1, 0), (1, 1), (0.5, 0), (-2, 0.25)])
        self.generator = torch.Generator().manual_seed(random.getrandbits(32))

    def __call__(self, *shape, dtype=None, layout=None):
        values = torch.randn(shape, generator=self.generator).to(dtype or self.dtype)
        return laid_out(values, layout or self.layout, self.device)

    def result(self, expected, **settings):
        """Its memory, which is poisoned if it must not be read, and what it should then hold."""
        out = self(*expected.shape, **settings)
        blended = self.alpha * expected.detach() + self.beta * exact(out)
        return out.fill_(torch.nan) if self.beta == 0 else out, blended

    def factors(self, x):
        return factor(self.alpha, x), factor(self.beta, x)


def exact(x):
    return x.detach().to("cpu", torch.float64, copy=True)


def assert_close(found, expected, dtype=None):
    expected = exact(expected)
    tolerance = TOLERANCES[dtype or found.dtype]
    scale = max(1.0, expected.nan_to_num(0, 0, 0).abs().max().item())
    torch.testing.assert_close(
        exact(found), expected, rtol=0, atol=tolerance * scale, equal_nan=True
    )


def draw_convolution(random, draw):
    """x, w, and PyTorch's settings."""
    axes, groups = random.choice([2, 2, 3]), random.choice([1, 1, 2, 3])
    window = [random.randint(1, 3) for _ in range(axes)]
    settings = {
        name: [random.randint(least, 2) for _ in window]
        for name, least in (("padding", 0), ("stride", 1), ("dilation", 1))
    }
    channels, filters = random.randint(1, 8), groups * random.randint(1, 8)
    x = draw(random.randint(1, 3), groups * channels, *(random.randint(5, 9) for _ in window))
    return x, draw(filters, channels, *window), settings | {"groups": groups}


def draw_pooling(random, draw):
    """x, and the window, the pads and the strides."""
    window = [random.randint(2, 3) for _ in range(random.choice([2, 2, 3]))]
    x = draw(random.randint(1, 3), random.randint(1, 9), *(random.randint(4, 9) for _ in window))
    return x, window, [random.randint(0, 1) for _ in window], [random.randint(1, 3) for _ in window]


def pooled(x, mode, window, pad, stride):
    """`mode` is max, inclusive or exclusive."""
    if mode == "max":
        return getattr(torch.nn.functional, f"max_pool{len(window)}d")(x, window, stride, pad)
    average = getattr(torch.nn.functional, f"avg_pool{len(window)}d")
    return average(x, window, stride, pad, count_include_pad=mode == "inclusive")


def build(source, program, *flags):
    output_of("cc", Path(__file__).parent / "dropin" / source, *flags, "-ldl", "-o", program)
    return program


def twin_in(folder, *flags):
    """A library with NVIDIA's name and symbol version."""
    folder.mkdir()
    (folder / "map").write_text("libcudnn.so.9 { global: cudnn*; local: *; };")
    names = f"-Wl,-soname,libcudnn.so.9,--version-script={folder / 'map'}"
    return build("twin.c", folder / "libcudnn.so.9", "-shared", "-fPIC", names, *flags)
