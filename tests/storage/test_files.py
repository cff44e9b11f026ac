"""``fc.save`` and ``fc.load``: what comes back, and what a bad file or a failed write leads to."""

import json
import os
import pickle
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
import sympy as sp

import fcgp_sym as fc

X = np.random.default_rng(0).normal(size=(6, 2))
y = X[:, 0]


def own_network():
    c, k, C = sp.symbols("c k C", integer=True)
    a, w = fc.weights("a", (2, C), variance=1 / C), fc.weights("w", (C, 2), variance=0.3)
    x, h = fc.inputs("x", (2,)), sp.IndexedBase("h", (C,))
    steps = {h[c]: w[c, 0] * sp.hermite(3, x[0]) + w[c, 1] * sp.floor(sp.pi * x[1])}
    return fc.Network(
        sp.Sum(a[k, c] * sp.Max(h[c], 0), (c, 0, C - 1)), output=(k, 0, 1), where=steps
    )


NETWORKS = {
    "symbolic": fc.LinearCNN,
    "cases": lambda: fc.CNN(2, 2, 3, activation="elu", var_b=0.5),
    "named hidden": lambda: fc.Network(fc.LinearCNN(2, 2, 3).expr, hidden="w"),
    "deep": lambda: fc.MLP(2, (3,) * 40, activation="elu", residual=True),
    "images": lambda: fc.DeepCNN((4, 4), (2, 2), padding="circular"),
    "attention": lambda: fc.Attention(2, 2, 2),
    "own": own_network,
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.fcgp"


def again(what, path):
    fc.save(what, path)
    return fc.load(path)


@pytest.mark.parametrize("name", NETWORKS)
def test_networks(name, path):
    net = NETWORKS[name]()
    loaded = again(net, path)
    assert (loaded, type(loaded), loaded.weights) == (net, type(net), net.weights)


def test_a_loaded_derivation_derives_again_only_when_it_must(path):
    original = fc.derive.cumulant(fc.LinearCNN(1, 2, 3), 4)
    loaded = again(original, path)
    assert (str(loaded), loaded.latex()) == (str(original), original.latex())
    assert "_whole" not in vars(loaded)
    assert loaded.lambdify()(X, y) == original.contract(X, y)
    assert (loaded(*X[:4]), loaded.n_terms) == (original(*X[:4]), 6)
    assert again(loaded, path).contract(X, y) == original.contract(X, y)


def test_a_derivation_keeps_its_conditions(path):
    x = sp.Dummy("x", real=True)
    third = sp.Float(sp.Rational(1, 3), 50)
    loaded = again(fc.Derivation("Mine", third / x, [], conditions=[x > 1]), path)
    assert loaded.expr == third / x
    with pytest.raises(ValueError, match="holds only for"):
        loaded.lambdify()(0.5)


@pytest.mark.filterwarnings("ignore::fcgp_sym.ApproximationWarning")
def test_columns_and_labels(path):
    frame, labels = pd.DataFrame(X, columns=["a", "b"]), np.where(y > 0, "cat", "dog")
    post = fc.solve(
        fc.LinearCNN(1, 2, 500, outputs=2), frame, labels, loss="cross-entropy", method="saddle"
    )
    loaded = again(post, path)
    np.testing.assert_array_equal(loaded.predict(frame[["b", "a"]]), post.predict(frame))
    np.testing.assert_allclose(loaded.predict_proba(X), post.predict_proba(X), rtol=1e-12)


@pytest.mark.parametrize(("what", "message"), [({"a": 1}, "not a dict"), ("fit.fcgp", "not a str")])
def test_other_things_are_refused(what, message, path):
    with pytest.raises(ValueError, match=message):
        fc.save(what, path)
    assert not path.exists()


def test_a_failed_write_leaves_the_old_file(path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    fc.save(fc.LinearCNN(), path)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*saved\.fcgp"):
        fc.save(fc.QuadraticFCN(), path)
    assert fc.load(path) == fc.LinearCNN()
    assert list(path.parent.iterdir()) == [path]


@pytest.fixture
def umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.mark.usefixtures("umask")
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666, 0o200])
def test_the_mode_is_kept_and_the_draft_is_never_more_open(mode, path, monkeypatch):
    def watched(*arguments):
        descriptor = plain(*arguments)
        seen.append(os.fstat(descriptor).st_mode & 0o777)
        return descriptor

    fc.save(fc.LinearCNN(), path)
    assert path.stat().st_mode & 0o777 == 0o644
    path.chmod(mode)
    os.utime(path, (0, 0))
    seen, plain = [], os.open
    monkeypatch.setattr(os, "open", watched)
    fc.save(fc.QuadraticFCN(), path)
    assert [first & ~mode for first in seen] == [0]
    assert path.stat().st_mode & 0o777 == mode
    assert path.stat().st_mtime > 0


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_the_owner_is_kept_or_else_the_group_gains_nothing(path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    path.touch()
    path.chmod(0o660)
    os.chown(path, 1234, 5678)
    fc.save(fc.LinearCNN(), path)
    kept = path.stat()
    assert (kept.st_uid, kept.st_gid, kept.st_mode & 0o777) == (1234, 5678, 0o660)
    monkeypatch.setattr(os, "chown", refuse)
    fc.save(fc.LinearCNN(), path)
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_read_only_file_is_refused_even_to_root(path):
    path.write_text("mine")
    path.chmod(0o444)
    with pytest.raises(PermissionError, match=r"read-only.*saved\.fcgp"):
        fc.save(fc.LinearCNN(), path)
    assert (path.read_text(), list(path.parent.iterdir())) == ("mine", [path])


@pytest.mark.parametrize(("make", "error"), [(os.mkfifo, ValueError), (os.mkdir, OSError)])
def test_only_a_regular_file_is_replaced(make, error, path):
    make(path)
    link, before = path.with_name("link"), path.stat()
    link.symlink_to(path)
    for name in (path, link):
        with pytest.raises(error, match=r"name a .*file"):
            fc.save(fc.LinearCNN(), name)
    assert (path.stat(), set(path.parent.iterdir())) == (before, {path, link})


def test_a_link_stays_a_link(path):
    link = path.with_name("link")
    link.symlink_to(path)
    for net in (fc.LinearCNN(), fc.QuadraticFCN()):
        fc.save(net, link)
        assert (link.is_symlink(), fc.load(path)) == (True, net)


@pytest.fixture
def fit(path):
    fc.save(fc.solve(fc.LinearCNN(1, 2, 500), X, y, method="saddle"), path)
    return path


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    document = json.loads(members["fcgp.json"])
    change(document)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in (members | {"fcgp.json": json.dumps(document)}).items():
            archive.writestr(name, data)


def test_a_cut_file(fit):
    whole = fit.read_bytes()
    for length in (0, 2, 35, len(whole) // 2, len(whole) - 1):
        fit.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="cut short"):
            fc.load(fit)


def test_a_changed_byte_is_noticed_or_harmless(fit):
    whole, expected = fit.read_bytes(), fc.load(fit).predict(X)
    refused = 0
    for place in range(0, len(whole), 23):
        fit.write_bytes(whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :])
        try:
            np.testing.assert_array_equal(fc.load(fit).predict(X), expected)
        except ValueError:
            refused += 1
    assert refused > len(whole) / 23 / 2


def test_foreign_files(path):
    def arrays():
        with path.open("wb") as file:
            np.savez(file, X)

    for write in (
        lambda: path.write_bytes(pickle.dumps(fc.LinearCNN())),
        lambda: path.write_text("a,b"),
        arrays,
    ):
        write()
        with pytest.raises(ValueError, match="not a file of fcgp_sym"):
            fc.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.update(version=99), "version 99, which is newer"),
        (lambda d: d.update(format="other"), "not a file of fcgp_sym"),
        (lambda d: d.pop("formulas"), "damaged"),
        (lambda d: d["formulas"].append(["sympify", 0]), "'sympify', which this version"),
        (lambda d: d["content"]["result"].update(method="new"), "method 'new'"),
        (lambda d: d["content"]["result"]["X"]["array"].update(dtype="|O8"), "of the type"),
        (lambda d: d["content"]["result"]["X"]["array"].update(shape=[10**12]), "reshape"),
    ],
)
def test_a_document_that_does_not_fit(fit, change, message):
    rewrite(fit, change)
    with pytest.raises(ValueError, match=message):
        fc.load(fit)


def test_the_size_limit_is_checked_before_unpacking(fit, monkeypatch):
    with zipfile.ZipFile(fit, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("arrays/99", bytes(10**6))
    assert fit.stat().st_size < 10**4
    assert fc.load(fit, max_bytes=2e6).noise == 1
    monkeypatch.delattr(zipfile.ZipFile, "open")
    with pytest.raises(ValueError, match="max_bytes=500,000"):
        fc.load(fit, max_bytes=5e5)


def test_text_in_a_file_stays_text(path):
    text = "__import__('sys').modules.setdefault('was_run', 2)"
    assert again(fc.Derivation(text, 2 * sp.Symbol(text), []), path).lambdify()(4) == 8
    fc.save(fc.derive.cumulant(fc.LinearCNN(), 2), path)
    rewrite(
        path, lambda d: d["content"]["derivation"]["call"].update(function="derive.check_pattern")
    )
    with pytest.raises(ValueError, match="this version lacks"):
        fc.load(path).lambdify()
    assert "was_run" not in sys.modules
