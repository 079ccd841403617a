import pytest

from raykt.errors import UserError
from raykt.system.yaml_file import read_mapping


def nest_aliases(first, template):
    lines = [f"a{depth}: &a{depth} " + template.format(f"*a{depth - 1}, " * 10) for depth in range(1, 7)]
    return "\n".join([f"a0: &a0 {first}", *lines])


@pytest.mark.parametrize(
    "text",
    [
        nest_aliases("[1]", "[{}]"),
        nest_aliases("{key: 1}", "{{<<: [{}]}}"),
        f"a: &a {'x' * 20_000}\nb: [{'*a, ' * 100}]",
        "a: &a [*a]",
    ],
    ids=["lists", "merge_keys", "long_scalar", "cycle"],
)
def test_alias_expansion_is_limited(tmp_path, text):
    (tmp_path / "space.yaml").write_text(text)
    with pytest.raises(UserError, match="aliases expand"):
        read_mapping(tmp_path / "space.yaml")


def test_small_aliases_are_expanded(tmp_path):
    (tmp_path / "space.yaml").write_text("dkt: &shared {lr: [1, 2]}\nakt: {<<: *shared, width: 8}")
    assert read_mapping(tmp_path / "space.yaml") == {"dkt": {"lr": [1, 2]}, "akt": {"lr": [1, 2], "width": 8}}
