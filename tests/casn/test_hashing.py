from casn.hashing import derive_seed, digest


def test_hashes_never_change_since_caches_and_sweeps_keep_them():
    # printf '["a", 1, {"x": 0.5, "y": null}]' | sha256sum
    parts = ("a", 1, {"y": None, "x": 0.5})
    assert digest(*parts) == "84fe982738b1db7b10ba"
    assert derive_seed(*parts) == 0x84FE9827
