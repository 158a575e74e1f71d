import asyncio
import base64
import ssl

import pytest

from fleetqueue.webhooks import certificates
from fleetqueue.webhooks.certificates import Authority, BadCertificate
from fleetqueue.webhooks.trust import trusting


def webhooks(bundle):
    return {"webhooks": [{"clientConfig": {"caBundle": base64.b64encode(bundle).decode()}}]}


@pytest.mark.parametrize(
    "stored, alone, wanted",
    [
        (b"", False, b"NEW"),
        (b"OLD", False, b"NEWOLD"),
        (b"NEWOLD", False, b"NEWOLD"),
        (b"NEWOLD", True, b"NEW"),
    ],
)
def test_an_old_authority_stays_trusted_until_the_overlap_ends(stored, alone, wanted):
    assert trusting(webhooks(stored), b"NEW", alone=alone) == webhooks(wanted)


def write_pair(directory, *files):
    authority = Authority.generate()
    for name, content in authority.as_secret("a/b")["data"].items():
        if name in files:
            (directory / name).write_bytes(base64.b64decode(content))
    return authority.pem.decode()


async def test_mounted_files_are_followed_and_half_a_new_pair_is_not(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(certificates, "FILE_CHECK_SECONDS", 0.01)
    context, loaded = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), asyncio.Event()
    with pytest.raises(BadCertificate, match=r"holds no matching tls\.crt"):
        await certificates.follow_files(str(tmp_path), context, loaded)

    first = write_pair(tmp_path, "tls.crt", "tls.key")
    following = asyncio.create_task(certificates.follow_files(str(tmp_path), context, loaded))
    server = await asyncio.start_server(lambda _, w: w.close(), "127.0.0.1", 0, ssl=context)

    async def served():
        return await asyncio.to_thread(ssl.get_server_certificate, server.sockets[0].getsockname())

    async with asyncio.timeout(30), server:
        await loaded.wait()
        loaded.clear()
        write_pair(tmp_path, "tls.crt")
        while "holds no matching" not in caplog.text:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        assert await served() == first
        second = write_pair(tmp_path, "tls.crt", "tls.key")
        await loaded.wait()
        assert await served() == second
    following.cancel()
