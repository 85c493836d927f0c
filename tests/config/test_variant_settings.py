"""`world.variants`, as people write it."""

import pytest

from prowl.config.layers import Choices, refuse_changes
from prowl.config.reading import read_file, read_overrides, read_values
from prowl.config.variants import kwargs_of
from prowl.errors import ConfigError
from prowl.worlds.reference.variants import contradicting, describe_variants


def chosen(*overrides):
    return Choices().updated(None, read_overrides(overrides))


@pytest.mark.parametrize(
    "overrides",
    [
        ["world.variants.moon.g=1.6", "world.variants.g9.8.g=9.8"],
        ["world.variants={moon: {g: 1.6}, g9.8: {g: 9.8}}"],
        ["world.variants.moon={g: 1.6}", "world.variants={g9.8.g: 9.8}"],
        ["world.kwargs.g=9.8", "world.variants={moon: {g: 1.6}, g9.8: {}}"],
        ["world.kwargs.g=9.8", "world.variants={moon: {g: 1.6}, g9.8: null}"],
    ],
)
def test_named_variants_can_be_written_in_several_ways(overrides):
    assert kwargs_of(chosen(*overrides).resolve().world) == {"moon": {"g": 1.6}, "g9.8": {"g": 9.8}}


def test_a_list_is_named_by_what_differs_and_replaces_earlier_variants(tmp_path):
    (file := tmp_path / "settings.yaml").write_text(
        "world:\n  kwargs: {config: {lanes: 3}}\n  variants:\n    - config.density: 1.5\n    - config: {density: 2}\n"
    )
    choices = chosen("world.variants=[{a: 1}, {a: 2}]").updated(None, read_file(file))
    assert kwargs_of(choices.to_save().resolve().world) == {
        "density=1.5": {"config": {"lanes": 3, "density": 1.5}},
        "density=2": {"config": {"lanes": 3, "density": 2}},
    }
    assert describe_variants(choices.resolve().world).arguments == ("config.density",)
    listed = read_values({"world.variants": [{}, {"map": "maps/a b.txt"}]})
    assert list(listed["world"]["variants"]) == ["default", "variant_2"]


def test_numbers_are_inputs_and_all_else_makes_groups():
    world = "{c: {g: 9, ice: true}, b: {g: 9, ice: false}, a: {g: 1, ice: false}, d: {g: 1, ice: false, m: 2}}"
    variants = describe_variants(chosen(f"world.variants={world}").resolve().world)
    assert (variants.arguments, variants.groups) == (("g",), ("b", "c", "d"))
    assert dict(zip(variants.names, variants.rows, strict=True)) == {
        "a": (1, 1, 0, 0),
        "b": (9, 1, 0, 0),
        "c": (9, 0, 1, 0),
        "d": (1, 0, 0, 1),
    }
    assert variants.row({"like": "c", "g": 5}) == (5, 0, 1, 0)
    with pytest.raises(ValueError, match="'like'"):
        variants.row({"g": 5})


def test_the_order_of_a_list_changes_nothing_and_a_begun_workspace_keeps_its_variants():
    first, turned, longer = (
        chosen(f"world.variants=[{listed}]").resolve() for listed in ("g: 5, g: 10", "g: 10, g: 5", "g: 5, g: 9")
    )
    assert describe_variants(first.world) == describe_variants(turned.world)
    with pytest.raises(ConfigError, match=r"world\.variants differs"):
        refuse_changes(first, longer, "folder")


def test_listing_the_same_variants_in_another_order_keeps_their_groups():
    items = ["{g: 1, ice: false}", "{g: 9, ice: false}", "{g: 9, ice: true}"]
    first = chosen(f"world.variants=[{', '.join(items)}]")
    again = first.to_save().updated(None, read_overrides([f"world.variants=[{', '.join(items[::-1])}]"]))
    assert describe_variants(again.resolve().world) == describe_variants(first.resolve().world)


@pytest.mark.parametrize(
    ("listed", "changed"),
    [
        ("{g: 5, m: 1}, {g: 20, m: 1}", []),
        ("{g: 5, m: 2}, {g: 10, m: 2}", ["g=5", "g=10"]),
        ("{g: 6, m: 2}, {g: 11, m: 2}", ["g=6", "g=11"]),
    ],
)
def test_a_fork_changes_the_simulator_only_with_an_argument_that_the_model_is_not_told(listed, changed):
    old, new = (chosen(f"world.variants=[{own}]").resolve().world for own in ("{g: 5, m: 1}, {g: 10, m: 1}", listed))
    assert list(contradicting(old, new)) == changed


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["world.variants=[5, 10]"], "group of arguments"),
        (["world.variants.g=[5, 10]"], r"world\.variants\.g must be a group of arguments"),
        (["world.variants=moon"], r"world\.variants\.NAME\.ARGUMENT"),
        (["world.variants.moon.g=1"], "from 2 to 32 variants, not 1"),
        ([f"world.variants={[{'g': number} for number in range(33)]}"], "not 33"),
        (["world.variants=[{g: 1}, {g: 1.0}]"], "have the same arguments"),
        (["world.variants=[{g: 1}, {g: .nan}]"], "NaN"),
        (["world.variants=[{g:1}, {g:2}]"], "space after"),
        (["world.variants=[{g: 1,6}, {g: 9,8}]"], "decimal point"),
        (["world.variants={a/b: {g: 1}, c: {g: 2}}"], "needs a name"),
        (["world.variants=[{token: abc}, {token: abd}]"], "looks like a secret"),
        (["world.variants=[{g: 1}, {g: 2}]", "world.name=captures"], "needs a simulator"),
    ],
)
def test_a_mistake_is_named(overrides, message):
    with pytest.raises(ConfigError, match=message):
        chosen(*overrides).resolve()
