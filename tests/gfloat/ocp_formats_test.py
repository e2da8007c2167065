"""ocp_formats_test.py LIBMCCL: the OCP formats against gfloat, an independent implementation."""

import ctypes
import sys
import unittest

import gfloat
import numpy as np
from gfloat import formats

FLOAT32, BFLOAT16 = 7, 9
BLOCK = 32
FORMATS = {
    "mxfp8-e4m3": formats.format_info_mxfp8_e4m3,
    "mxfp8-e5m2": formats.format_info_mxfp8_e5m2,
    "mxfp6-e3m2": formats.format_info_mxfp6_e3m2,
    "mxfp6-e2m3": formats.format_info_mxfp6_e2m3,
    "mxfp4": formats.format_info_mxfp4_e2m1,
    "mxint8": formats.format_info_mxint8,
}
library = ctypes.CDLL(sys.argv.pop(1))


def convert(function, source, result, count, datatype, name):
    number = ctypes.c_int()
    assert library.mcclMxFormatFromName(name.encode(), ctypes.byref(number)) == 0
    assert function(source.ctypes, result.ctypes, ctypes.c_size_t(count), datatype, number) == 0
    return result


def quantize(name, values, datatype):
    encoded = np.empty((len(values), FORMATS[name].block_size_bytes), np.uint8)
    return convert(library.mcclMxQuantize, values, encoded, values.size, datatype, name)


def dequantize(name, encoded):
    values = np.empty((len(encoded), BLOCK), np.float32)
    return convert(library.mcclMxDequantize, encoded, values, values.size, FLOAT32, name)


def pack(info, blocks):
    """Each block is a scale and its element codes."""
    packed = b""
    for scale, *codes in blocks:
        bits = sum(int(code) << (i * info.element_bits) for i, code in enumerate(codes))
        packed += (bits << 8 | int(scale)).to_bytes(info.block_size_bytes, "little")
    return np.frombuffer(packed, np.uint8).reshape(len(blocks), -1)


def encode(info, values):
    scale = gfloat.compute_scale_amax(info.etype.emax, values)
    return list(gfloat.encode_block(info, scale, values / scale))


def hard_blocks(element):
    """Every value of the element, every tie, the range that saturates, and their neighbours."""
    values = [gfloat.decode_float(element, code).fval for code in range(2**element.k)]
    steps = np.unique([*filter(np.isfinite, np.abs(values)), 2.0 ** (element.emax + 1)])
    points = np.concatenate([steps, (steps[1:] + steps[:-1]) / 2]).astype(np.float32)
    points = np.concatenate([points, np.nextafter(points, 0), np.nextafter(points, np.inf)])
    points = points[points < steps[-1]]
    points = np.resize([*points, *-points], (2 * len(points) // (BLOCK - 1) + 1, BLOCK - 1))
    blocks = np.insert(points, 5, 2.0**element.emax, axis=1).astype(np.float64)
    exponents = [0, -126, -127, -140, 127 - element.emax]
    return np.concatenate([blocks * 2.0**exponent for exponent in exponents])


def inputs(element):
    generator = np.random.default_rng(1)
    normal = generator.normal(size=(100, BLOCK)) * 2.0 ** generator.integers(-150, 124, (100, 1))
    return np.concatenate([hard_blocks(element), normal, np.zeros((1, BLOCK))]).astype(np.float32)


class OcpFormats(unittest.TestCase):
    def assert_decodes_alike(self, name, blocks):
        info = FORMATS[name]
        with np.errstate(over="ignore"):
            want = np.array([list(gfloat.decode_block(info, each)) for each in blocks], np.float32)
        got = dequantize(name, pack(info, blocks))
        np.testing.assert_array_equal(np.isnan(got), np.isnan(want))
        numbers = ~np.isnan(want)
        np.testing.assert_array_equal(got[numbers].view(np.uint32), want[numbers].view(np.uint32))

    def test_float32_encodes_to_the_same_bits(self):
        for name, info in FORMATS.items():
            with self.subTest(name):
                values = inputs(info.etype)
                blocks = [encode(info, each) for each in values.astype(np.float64)]
                np.testing.assert_array_equal(quantize(name, values, FLOAT32), pack(info, blocks))

    def test_bfloat16_encodes_to_the_same_bits(self):
        for name, info in FORMATS.items():
            with self.subTest(name):
                halves = (inputs(info.etype).view(np.uint32) >> 16).astype(np.uint16)
                values = (halves.astype(np.uint32) << 16).view(np.float32)
                blocks = [encode(info, each) for each in values.astype(np.float64)]
                np.testing.assert_array_equal(quantize(name, halves, BFLOAT16), pack(info, blocks))

    def test_every_code_decodes_to_the_same_bits(self):
        for name, info in FORMATS.items():
            with self.subTest(name):
                codes = (np.arange(256) % 2**info.element_bits).reshape(-1, BLOCK).tolist()
                scales = [0, 1, 10, 127, 200, 254, 255]
                self.assert_decodes_alike(name, [[s, *row] for s in scales for row in codes])


if __name__ == "__main__":
    unittest.main()
