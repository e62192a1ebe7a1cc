import csv
import ctypes
import threading
import time

import pytest

import lamina

MIB = 1 << 20


def test_a_chain_describes_itself():
    chain = lamina.Chain("host+limit:8mib+arena")
    assert (chain.spec, chain.name, chain.device) == ("host+limit:8mib+arena", "arena", 0)
    assert [chain.upstream.name, chain.upstream.upstream.name] == ["limit", "host"]
    assert chain.upstream.upstream.upstream is None
    assert any("DEVICE_LOCAL" in heap.memory for heap in chain.heaps)
    assert chain.extend("caching").spec == chain.spec + "+caching"
    assert "arena (device memory)" in chain.report()


def test_statistics_and_trim(host):
    buffer = host.allocate("3mib")
    assert host.statistics().device.live_bytes == buffer.size == 3 * MIB
    del buffer
    now = host.statistics(reset_peaks=True).device
    assert (now.live_bytes, now.peak_live_bytes, now.allocations, now.frees) == (0, 3 * MIB, 1, 1)
    assert host.statistics().device.peak_live_bytes == 0
    assert host.footprint >= 3 * MIB
    host.trim()
    assert host.footprint == 0


def test_running_out_says_who_holds_what_and_is_not_final():
    chain = lamina.Chain("host+limit:4mib+arena")
    with pytest.raises(MemoryError, match=r"(?s)asked for 8.*arena holds.*budget is 4"):
        chain.allocate("8mib")
    chain.budget = "16mib"
    assert chain.budget == 16 * MIB and chain.allocate("8mib").size == 8 * MIB


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: lamina.Chain("host+areena"), "areena"),
        (lambda _: lamina.Chain("host\0+arena"), "zero byte"),
        (lambda _: lamina.Chain("host+caf\udce9"), "caf\udce9"),
        (lambda _: lamina.Chain("host", device=-1), "no device -1"),
        (lambda _: lamina.Chain("host", device=9), "no device 9"),
        (lambda chain: chain.allocate(-1), "size -1"),
        (lambda chain: chain.allocate(1 << 70), "out of range"),
        (lambda chain: chain.allocate("lots"), "lots"),
        (lambda chain: chain.allocate("1\0gib"), "zero byte"),
        (lambda chain: chain.allocate(8, memory="HOST_LOCAL\0"), "zero byte"),
        (lambda chain: chain.allocate(8, alignment=3), "power of two"),
        (lambda chain: chain.allocate(8, memory="FAST"), "FAST"),
        (lambda chain: chain.empty((2, -2)), "extent -2"),
        (lambda chain: chain.empty(2, "float128"), "float128"),
        (lambda chain: chain.allocate(8).subspan(4, 5), "within 8 bytes"),
        (lambda chain: chain.allocate(8).view("int32", 3), "within 8 bytes"),
        (lambda chain: chain.allocate(7).view("int32"), "no whole number"),
        (lambda chain: chain.allocate(8).subspan(1, 4).view("int32"), "aligned"),
        (lambda chain: chain.allocate(8).write(b"123456789"), "within 8 bytes"),
        (lambda chain: chain.allocate(8).fill(256), "no byte"),
        (lambda chain: chain.allocate(8, stream=lamina.Chain("host").create_stream()), "another"),
    ],
)
def test_bad_input_names_its_cause(host, call, message):
    with pytest.raises(lamina.ArgumentError, match=message):
        call(host)


def test_a_missing_capability_names_the_remedy(host):
    with pytest.raises(lamina.UnsupportedError, match="add a `limit` layer"):
        host.budget = 1


@pytest.mark.parametrize("name", ["host", "hip"])
def test_subspans_and_views_share_bytes(request, name):
    chain = request.getfixturevalue(name)
    buffer = chain.upload(bytes(range(16)))
    buffer.subspan(4, 4).fill(255)
    buffer.subspan(8).write(b"ab", offset=1)
    view = buffer.subspan(4).view("int16", (2, 3))
    assert (view.shape, view.dtype, view.size) == ((2, 3), "int16", 12)
    copy = chain.allocate(12)
    view.copy_to(copy)
    assert copy.read() == b"\xff\xff\xff\xff\x08ab\x0b\x0c\x0d\x0e\x0f"
    assert chain.upload(b"").read() == b""


def test_work_on_several_streams_happens_in_the_order_of_the_calls(hip):
    streams = [hip.create_stream() for _ in range(3)]
    source, target = hip.allocate(MIB, stream=streams[0]), hip.allocate(MIB)
    for byte in range(20):
        source.subspan(0).fill(byte, streams[1])
        source.copy_to(target, streams[2])
        assert target.read() == bytes([byte]) * MIB


def test_a_stream_waits_for_another(hip):
    first, second = hip.create_stream(), hip.create_stream()
    buffer = hip.allocate(MIB, memory=lamina.PINNED)
    for byte in range(10):
        buffer.fill(byte, first)
        second.wait_for(first)
        second.synchronize()
        assert ctypes.string_at(buffer.host_address, 1) == bytes([byte])


def test_each_device_has_its_own_chain(simulator):
    first, second = (lamina.Chain("hip+arena", device=device) for device in range(2))
    buffer = second.upload(b"peer")
    assert (first.footprint, buffer.__dlpack_device__()) == (0, (10, 1))
    second.enable_peer(0)
    with pytest.raises(lamina.Error):
        second.enable_peer(5)


def test_other_threads_run_during_a_wait(simulator, python):
    python(
        script="""
        import ctypes, os, lamina
        # The host function needs Python's lock, so a wait that kept it would never end.
        hip = ctypes.PyDLL(os.environ["LAMINA_HIP_LIBRARY"])
        ran = []
        function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(ran.append)
        chain = lamina.Chain("hip")
        stream = chain.create_stream()
        handle = ctypes.c_void_p(stream.handle)
        buffers = [chain.allocate(8, stream=stream)]
        waits = [stream.synchronize, chain.synchronize, buffers[0].read, buffers.clear]
        for count in range(1, len(waits) + 1):
            wait = waits.pop(0)
            assert hip.hipLaunchHostFunc(handle, function, None) == 0
            wait()
            assert len(ran) == count
        """
    )


def test_a_daemon_thread_may_be_in_a_call_at_exit(python):
    python(
        script="""
        import threading, time, lamina
        chain = lamina.Chain("host")
        def churn(call):
            while True:
                call()
        for call in (lambda: chain.upload(bytes(1 << 20)), lambda: chain.wrap(bytearray(8))):
            threading.Thread(target=churn, args=(call,), daemon=True).start()
        class SlowToEnd:
            def __del__(self, sleep=time.sleep):
                sleep(0.2)
        time.last = SlowToEnd()
        time.sleep(0.05)
        """
    )


def test_threads_share_a_chain(host):
    def churn(byte):
        deadline = time.monotonic() + 0.1
        while time.monotonic() < deadline:
            intact.append(host.upload(bytes([byte]) * 999).read() == bytes([byte]) * 999)

    intact = []
    threads = [threading.Thread(target=churn, args=(byte,)) for byte in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert intact and all(intact) and host.statistics().device.live_bytes == 0


def test_a_stretch_of_code_is_recorded(host, tmp_path):
    path = tmp_path / "a b+c,d.csv"
    host.allocate(1)
    with host.record(path):
        host.allocate(1000)
        with pytest.raises(lamina.Error, match="already"), host.record(path):
            pass
    host.allocate(2)
    rows = list(csv.DictReader(path.read_text().splitlines()))
    assert [(row["Action"], row["Size"]) for row in rows] == [
        ("allocate", "1000"),
        ("free", "1000"),
    ]
