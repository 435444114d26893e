import optuna
import pytest
import yaml

from ccr_ray.core.errors import InputError
from ccr_ray.method.dispersion import auto_factor, disperse
from ccr_ray.method.tensors import as_tensor
from ccr_ray.sweep.sampling import NarrowedSpace
from ccr_ray.sweep.space import Limits, bundled_spaces, load_space
from tests.synthetic import task
from tests.trials import record

CONCEPTS = task()[1]
TEXTS = as_tensor(CONCEPTS.vectors)
CLEAN = """\
recipe: paper  # café
fixed: {epochs: 10, radius: none}
search:
  lr_concepts: {low: 1e-4, high: 1e-1, log: true}
  dropout: {choices: [0.2, 5e-1]}
"""


def written(tmp_path, content):
    file = tmp_path / "space.yaml"
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_space(file)


def drawn(plan, count=100):
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    return [plan.suggest(study.ask()) for _ in range(count)]


@pytest.mark.parametrize("name", bundled_spaces())
def test_bundled_spaces_search_their_parameters_and_survive_writing(name, tmp_path):
    space = load_space(name)
    own = {
        "grounded": {"false_alarms", "rule_size", "discover"},
        "rules": {"false_alarms", "rule_size", "length"},
    }
    shared = {"radius", "dispersion_share", "lr_concepts", "lr_head"}
    assert set(space.search) == shared | own.get(name, {"length"})
    assert written(tmp_path, yaml.safe_dump(space.written())) == space


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n  ", "\n\t"),
        CLEAN.replace("10,", "010,").replace("none", "null").replace("true", "Yes"),
        CLEAN.replace("paper", "“paper”").replace("low: ", "low:\xa0"),
        f"---\n{CLEAN}choose:\n---\n",
    ],
)
def test_a_space_as_people_save_it(content, tmp_path):
    space = written(tmp_path, content)
    assert (space.recipe, space.fixed) == ("paper", {"epochs": 10, "radius": None})
    assert (space.search["lr_concepts"].low, space.search["lr_concepts"].log) == (0.0001, True)
    assert space.search["dropout"].choices == (0.2, 0.5)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("search:", "serach:", "no key 'serach'. Did you mean 'search'"),
        ("lr_concepts", "lr_concept", "no parameter 'lr_concept'. Did you mean 'lr_concepts'"),
        ("high", "hihg", "`search.lr_concepts`: there is no key 'hihg'"),
        ("epochs: 10", "epocs: 10", "`fixed`.*'epocs'"),
        ("paper", "papr", "no recipe 'papr'"),
        ("low: 1e-4", "low: 0", "needs a `low` above 0"),
        ("low: 1e-4", "low: 1", "is above `high`"),
        ("low: 1e-4", "low: tiny", "search.lr_concepts.low.*'tiny'"),
        ("5e-1", "1.5", "`dropout` must be"),
        ("epochs: 10", "dropout: 0", "both `fixed` and `search`"),
        ("epochs: 10", "length: 3, threshold: 0.1", "set the same thing"),
        ("epochs: 10", "code: topk, threshold: 0.1", "`threshold` has no effect with code=topk"),
        ("dropout", "lr_concepts", "line 5: the key 'lr_concepts' appears twice"),
        ("{choices: [0.2, 5e-1]}", "0.2", "search.dropout.*keys and values"),
        ("recipe: paper", "objectives: [accuracy]", "2 to 5 different"),
        ("recipe: paper", "objectives: [accuracy, relevence]", "Did you mean 'relevance'"),
        ("recipe: paper", "recipe: [", "line"),
        ("recipe: paper", "recipe: " + "[" * 100_000, "20 levels"),
        ("recipe: paper", "a: &a x\nb: [" + "*a," * 31 + "]", "30 aliases"),
        ("recipe: paper", "#" * 1_100_000, "limit"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_is_named(old, new, message, tmp_path):
    with pytest.raises(InputError, match=rf"space\.yaml.*{message}"):
        written(tmp_path, CLEAN.replace(old, new))


def test_a_maximised_objective_comes_first(tmp_path):
    space = written(tmp_path, CLEAN + "objectives: [ael, relevance]")
    assert space.objectives == ("relevance", "ael")


def test_an_unknown_name_suggests_a_bundled_one():
    with pytest.raises(InputError, match="Did you mean 'places365'"):
        load_space("places")


def test_setting_a_parameter_takes_it_out_of_the_search():
    space = load_space("default").with_fixed({"dispersion": "1", "epochs": "2"})
    assert space.fixed == {"dispersion": 1, "epochs": 2}
    assert "dispersion_share" not in space.search


def test_a_share_of_dispersion_is_reported_as_r():
    config = NarrowedSpace(load_space("paper"), CONCEPTS).config({"dispersion_share": 0.5})
    assert config.dispersion == pytest.approx((1 + auto_factor(TEXTS)) / 2)


def test_limits_keep_every_draw_inside_them():
    free = drawn(NarrowedSpace(load_space("default"), CONCEPTS))
    assert max(config.length for config in free) in range(30, 41)  # There are only 40 concepts.
    assert max(config.radius for config in free) > 0.25
    steered = drawn(NarrowedSpace(load_space("default"), CONCEPTS, Limits.of(5, 0.1)))
    assert max(config.length for config in steered) == 5
    assert max(config.dispersion for config in steered) > 1.05
    for config in steered:
        moved = (disperse(TEXTS, config.dispersion) - TEXTS).norm(dim=1).mean()
        assert moved**2 + config.radius**2 <= 0.1**2


def test_limits_below_the_space_are_still_met():
    configs = drawn(NarrowedSpace(load_space("default"), CONCEPTS, Limits.of(1, 0)), 5)
    assert {(config.length, config.radius, config.dispersion) for config in configs} == {(1, 0, 1)}


def test_steering_aims_short_of_the_limit_when_explanations_grow():
    plan = NarrowedSpace(load_space("paper"), CONCEPTS, Limits.of(30, None))
    grown = [record(number, 0.5, 15, 0, length=10) for number in range(3)]
    study = optuna.create_study(sampler=plan.sampler(21, grown, seed=0))
    config = plan.suggest(study.ask())
    assert (config.length, config.radius) == (20, 0.1)  # The radius is the space's own limit.


@pytest.mark.parametrize(
    "text",
    [
        "recipe: rules\nsearch: {center: {choices: [true, false]}}",
        "recipe: paper\nsearch: {rule_size: {choices: [none, 5]}}",
    ],
)
def test_a_later_choice_that_makes_no_training_is_refused_at_once(text, tmp_path):
    (tmp_path / "space.yaml").write_text(text)
    with pytest.raises(InputError, match="rule_size"):
        load_space(tmp_path / "space.yaml")
