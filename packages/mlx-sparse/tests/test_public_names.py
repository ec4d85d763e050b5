import public_names

import mlx_sparse


def test_every_promised_name_and_signature_is_kept():
    public_names.check(mlx_sparse)


def test_every_public_name_has_a_docstring():
    assert list(public_names.undocumented(mlx_sparse)) == []
