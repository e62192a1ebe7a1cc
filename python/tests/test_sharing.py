import os
import pickle
import socket

import pytest

import lamina


@pytest.fixture(params=["host+arena", "hip+arena", "hip+caching+debug"])
def spec(request):
    if request.param.startswith("hip"):
        request.getfixturevalue("simulator")
    return request.param


def test_two_processes_see_each_others_writes(python, spec):
    python(
        script=f"""
        import multiprocessing, socket, lamina

        def child(handles, connection):
            chain = lamina.Chain({spec!r})
            with handles.get() as handle:
                opened = chain.open(handle)
            for buffer in (opened, chain.receive(connection)):
                buffer.write(buffer.read().upper())

        if __name__ == "__main__":
            chain = lamina.Chain({spec!r})
            assert chain.can_share
            queued, sent = (chain.upload(text, exportable=True) for text in (b"queued", b"sent"))
            context = multiprocessing.get_context("spawn")
            handles, (ours, theirs) = context.Queue(), socket.socketpair()
            process = context.Process(target=child, args=(handles, theirs))
            process.start()
            handles.put(queued.export())
            sent.send(ours)
            process.join()
            assert (process.exitcode, queued.read(), sent.read()) == (0, b"QUEUED", b"SENT")
        """
    )


def test_a_handle_owns_its_descriptor(host):
    handle = host.upload(b"kept", exportable=True).export()
    descriptor, opened = handle.descriptor, host.open(handle)
    handle.close()
    handle.close()
    with pytest.raises(OSError, match="Bad file descriptor"):
        os.fstat(descriptor)
    assert opened.read() == b"kept"
    with pytest.raises(lamina.ArgumentError, match="closed"):
        host.open(handle)


def test_bad_handles_say_why(host):
    with pytest.raises(lamina.Error, match="export"):
        host.allocate(8).export()
    handle = host.allocate(8, exportable=True).export()
    with pytest.raises(TypeError, match="multiprocessing"):
        pickle.dumps(handle)
    with pytest.raises(lamina.ArgumentError, match="truncated"):
        host.open(lamina.Handle(handle.data[:-1]))
    with pytest.raises(lamina.ArgumentError, match="foreign"):
        host.open(lamina.Handle(bytes(len(handle.data))))
    with pytest.raises(lamina.ArgumentError, match="descriptor"):
        host.open(lamina.Handle(handle.data))


def test_receiving_keeps_to_the_sockets_timeout(host):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.settimeout(0.05)
        with pytest.raises(TimeoutError):
            host.receive(ours)
        host.upload(b"late", exportable=True).send(theirs)
        assert host.receive(ours).read() == b"late"
        theirs.close()
        with pytest.raises(lamina.ArgumentError, match="truncated"):
            host.receive(ours)
