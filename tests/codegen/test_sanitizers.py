"""Every target's generated C under the sanitizers."""

import pytest

from intone.codegen import TARGETS

from support.networks import residual_network
from support.random_programs import low_bit_program, random_program
from support.sanitizers import run_sanitized
from support.targets import EMULATED, convolutions, transposes, with_emulated

EVERY = EMULATED | TARGETS
pytestmark = [pytest.mark.linux, with_emulated, pytest.mark.parametrize("target", EVERY.values(), ids=EVERY)]


@pytest.mark.parametrize("seed", range(100, 106))
def test_random_programs_are_clean(seed, target, tmp_path):
    run_sanitized(random_program(seed), target, tmp_path)


@pytest.mark.parametrize("seed", [100, 101])
def test_bit_planes_are_clean(seed, target, tmp_path):
    run_sanitized(low_bit_program(seed), target, tmp_path)


@pytest.mark.parametrize("family", ["winograd", "line_buffer", "depthwise"])
@pytest.mark.parametrize("is_open", [False, True], ids=["fixed", "open"])
def test_convolutions_are_clean(family, is_open, target, tmp_path):
    run_sanitized(convolutions(family, is_open).program, target, tmp_path)


def test_transposes_are_clean(target, tmp_path):
    run_sanitized(transposes().program, target, tmp_path)


def test_a_network_is_clean(net, target, tmp_path):
    run_sanitized(net.quantize(residual_network(net)).program, target, tmp_path)
