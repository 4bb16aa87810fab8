"""GPUs that cannot be used, or are reset, as the mock driver of the C++ tests plays them."""

from pathlib import Path

import pytest

from support import run_python

MOCKS = Path(__file__).parents[2] / "build" / "test" / "tests" / "mocks"


@pytest.fixture
def python(tmp_path):
    driver = MOCKS / "libcuda.so.1"
    if not driver.exists():
        pytest.skip("the preset `test` has not been built")
    mocked = {"LD_PRELOAD": driver, "SAILFIN_NVRTC": driver, "SAILFIN_CACHE_DIR": tmp_path}
    return lambda *arguments, **more: run_python(*arguments, **mocked, **more).stdout


def test_an_old_card_is_left_out_and_says_why_if_it_is_asked_for(python):
    program = """if True:
        import sailfin
        print([f"{each.kind}:{each.ordinal}" for each in sailfin.devices()])
        graph = sailfin.Graph()
        graph.output(graph.activate(graph.input("x", shape=[4]), "relu"))
        graph.build("cuda:1")
        try:
            graph.build("cuda:0")
        except sailfin.Error as error:
            print(error.status.name, error)
    """
    listed, refusal = python("-c", program, MOCK_OLD_DEVICE_0="1").splitlines()
    assert listed.startswith("['cpu:0', 'cuda:1'")
    assert refusal.startswith("ARCHITECTURE_MISMATCH")
    assert "sm_61, but sailfin needs sm_75" in refusal
    info = python("-m", "sailfin", "info", MOCK_OLD_DEVICE_0="1")
    assert "cuda:0       unusable: handle: Mock GPU is sm_61" in info
    assert "cuda:1       Mock GPU (sm_90a)" in info


def test_calls_work_after_a_reset_and_old_results_are_refused(python):
    program = """if True:
        import ctypes, sailfin
        from sailfin._arrays import Layout, Place

        def pool():
            x = sailfin.Array(Place("cuda", 0), Layout("f32", (1, 1, 8), (8, 8, 1)))
            return sailfin.max_pool(x, 2)

        old = pool()
        assert ctypes.CDLL("libcuda.so.1").cuDevicePrimaryCtxReset_v2(0) == 0
        print(pool().shape)
        try:
            sailfin.max_pool(old, 2)
        except sailfin.Error as error:
            print(error)
    """
    shape, refusal = python("-c", program).splitlines()
    assert shape == "(1, 1, 4)"
    assert "cuda:0 has been reset" in refusal
