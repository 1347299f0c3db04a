import asyncio
import logging
import shutil

import aiohttp
import pytest
import uvloop
from aiohttp import web

from moorage.http.listening import serving
from moorage.http.tls import Certificates
from moorage.model.errors import InvalidInput
from tests.support.certificates import Authority, Pair


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path / "issued")


def served(certificates):
    async def hello(request):
        return web.Response(text="known" if request.get_extra_info("peercert") else "anonymous")

    app = web.Application()
    app.router.add_get("/", hello)
    return serving(app, ("127.0.0.1", 0), ssl=certificates.context)


async def name_shown(address, authority):
    _, writer = await asyncio.open_connection(*address, ssl=authority.client_context())
    [[(_, name)]] = writer.get_extra_info("peercert")["subject"]
    writer.close()
    await writer.wait_closed()
    return name


async def greeting(address, context):
    async with (
        aiohttp.ClientSession() as session,
        session.get(f"https://127.0.0.1:{address[1]}/", ssl=context) as reply,
    ):
        return await reply.text()


def mount(directory, pair):
    """Replace the files as the kubelet does for a Secret: fill a new directory, then swap one link."""
    version = directory / f"..{pair.cert_file.stem}"
    version.mkdir(parents=True)
    for name, source in {"tls.crt": pair.cert_file, "tls.key": pair.key_file}.items():
        shutil.copy(source, version / name)
        if not (directory / name).is_symlink():
            (directory / name).symlink_to(f"..data/{name}")
    (directory / "..data_tmp").symlink_to(version.name)
    (directory / "..data_tmp").replace(directory / "..data")
    return Pair(directory / "tls.crt", directory / "tls.key")


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_a_swapped_secret_is_served_to_the_next_connection(run, authority, tmp_path):
    async def names():
        files = mount(tmp_path / "secret", authority.server("first"))
        async with served(Certificates(files.cert_file, files.key_file)) as address:
            before = await name_shown(address, authority)
            mount(tmp_path / "secret", authority.server("second"))
            return before, await name_shown(address, authority)

    assert run(names()) == ("first", "second")


async def test_the_last_good_pair_serves_until_the_new_one_is_whole(authority, caplog):
    files, second = authority.server("first"), authority.server("second")
    async with served(Certificates(files.cert_file, files.key_file)) as address:
        files.cert_file.unlink()
        assert await name_shown(address, authority) == "first"
        files.cert_file.write_bytes(second.cert_file.read_bytes()[:200])
        assert await name_shown(address, authority) == "first"
        shutil.copy(second.cert_file, files.cert_file)
        assert await name_shown(address, authority) == "first"
        assert await name_shown(address, authority) == "first"
        shutil.copy(second.key_file, files.key_file)
        assert await name_shown(address, authority) == "second"
    assert [record.error.rpartition(": ")[2] for record in caplog.records if record.levelno == logging.WARNING] == [
        "No such file or directory",
        "expected complete, unencrypted PEM",
        "the key is not the certificate's",
    ]


def test_unusable_files_at_the_start_are_named(authority, tmp_path):
    one, other = authority.server("one"), authority.server("other")
    with pytest.raises(InvalidInput, match=r"one\.crt with the key .*other\.key: the key is not the certificate's"):
        Certificates(one.cert_file, other.key_file)
    with pytest.raises(InvalidInput, match=r"absent\.crt .*No such file"):
        Certificates(tmp_path / "absent.crt", one.key_file)
    with pytest.raises(InvalidInput, match=r"client CA .*one\.key: expected complete"):
        Certificates(one.cert_file, one.key_file, one.key_file)


async def test_only_clients_of_the_current_ca_get_in(authority, tmp_path):
    old, new = Authority(tmp_path / "old"), Authority(tmp_path / "new", "new")
    old_client, new_client = authority.client_context(old.client()), authority.client_context(new.client())
    files = authority.server()
    async with served(Certificates(files.cert_file, files.key_file, old.ca_file)) as address:
        for welcome, stranger in [(old_client, new_client), (new_client, old_client)]:
            assert await greeting(address, welcome) == "known"
            for refused in (stranger, authority.client_context()):
                with pytest.raises(aiohttp.ClientError):
                    await greeting(address, refused)
            shutil.copy(new.ca_file, old.ca_file)


async def test_an_optional_client_certificate_is_still_checked(authority, tmp_path):
    files = authority.server()
    certificates = Certificates(files.cert_file, files.key_file, authority.ca_file, client_certificates="optional")
    async with served(certificates) as address:
        assert await greeting(address, authority.client_context()) == "anonymous"
        assert await greeting(address, authority.client_context(authority.client())) == "known"
        with pytest.raises(aiohttp.ClientError):
            await greeting(address, authority.client_context(Authority(tmp_path / "other").client()))
