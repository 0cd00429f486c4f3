"""File objects that read and write less than they are asked to."""

import io

import pytest

import cryptoframe as cf
from cryptoframe._integrations import file_signing
from support.programs import python

CONTENT = bytes(range(256)) * 18_000  # over four pieces


class Raw(io.RawIOBase):
    """Moves at most `step` bytes a call. With None, it is non-blocking and not ready."""

    def __init__(self, step, content=b""):
        self.step, self.buffer = step, io.BytesIO(content)

    def write(self, data):
        return self.step and self.buffer.write(data[: self.step])

    def read(self, size):
        return self.step and self.buffer.read(min(size, self.step))


@pytest.fixture
def key(software):
    return software.generate_key(cf.AES(256))


def test_short_reads_and_writes_lose_nothing(key, tmp_path):
    cf.encrypt_file(key, Raw(777, CONTENT), sink := Raw(5000))
    cf.decrypt_file(key, Raw(333, sink.buffer.getvalue()), tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == CONTENT


def test_buffered_files_of_several_pieces(key, tmp_path):
    (tmp_path / "plain").write_bytes(CONTENT)
    cf.encrypt_file(key, tmp_path / "plain", tmp_path / "sealed", progress=(told := []).append)
    cf.decrypt_file(key, tmp_path / "sealed", tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == CONTENT
    assert told == [1 << 20, 2 << 20, 3 << 20, 4 << 20, len(CONTENT)]


@pytest.mark.parametrize("room", [1000, 2_500_000, len(CONTENT) - 1000])
def test_a_write_that_fails_in_any_piece_is_reported_and_leaves_no_file(tmp_path, room):
    (tmp_path / "plain").write_bytes(CONTENT)
    program = """
        import resource, sys
        import cryptoframe as cf

        key = cf.open().generate_key(cf.AES(256))
        cf.encrypt_file(key, "plain", "sealed")
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[1]),) * 2)
        for work, source in (cf.encrypt_file, "plain"), (cf.decrypt_file, "sealed"):
            try:
                work(key, source, "out")
            except cf.Error as error:
                print(error)
    """
    output = python(program, str(room), cwd=tmp_path).stdout
    assert output.splitlines() == ["cannot write out: File too large"] * 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["plain", "sealed"]


def test_a_writer_that_gives_no_count_is_taken_to_write_everything(key, tmp_path):
    pieces = []
    cf.encrypt_file(key, io.BytesIO(CONTENT), type("Sink", (), {"write": pieces.append})())
    cf.decrypt_file(key, io.BytesIO(b"".join(pieces)), tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == CONTENT


def test_a_file_that_cannot_take_or_give_its_bytes_is_an_error(key, tmp_path):
    with pytest.raises(cf.InvalidInput, match="non-blocking"):
        cf.encrypt_file(key, io.BytesIO(CONTENT), Raw(None))
    with pytest.raises(cf.Error, match="took 0 bytes"):
        cf.encrypt_file(key, io.BytesIO(CONTENT), Raw(0))
    with pytest.raises(cf.InvalidInput, match="non-blocking"):
        cf.encrypt_file(key, Raw(None), tmp_path / "out")
    assert list(tmp_path.iterdir()) == []


def test_a_full_disk_shows_even_through_a_buffer(key):
    full = io.BufferedWriter(io.FileIO("/dev/full", "w"))
    with pytest.raises(cf.Error, match="No space left"):
        cf.encrypt_file(key, io.BytesIO(b"short"), full)
    full.raw.close()


def test_ml_dsa_signs_a_file_past_the_limit_for_whole_messages(software, monkeypatch):
    monkeypatch.setattr(file_signing, "MAX_WHOLE_MESSAGE_BYTES", 1000)
    key, mechanism = software.generate_key(cf.MLDSA(65)), cf.PureMLDSA(b"files")
    signature = file_signing.sign_file(key, io.BytesIO(CONTENT).read, mechanism)
    key.public_key().as_cryptography().verify(signature, CONTENT, b"files")
    with pytest.raises(cf.InvalidSignature):
        file_signing.verify_file(key.public_key(), signature, io.BytesIO(CONTENT).read, None)
    with pytest.raises(cf.InvalidInput, match="limit of 1,000"):
        file_signing.sign_file(software.generate_key(cf.Ed448()), io.BytesIO(CONTENT).read, None)
