import pytest

from ccr_ray.core.errors import InputError
from ccr_ray.io.formats import plain
from ccr_ray.method.config import TrainConfig, recipe


def test_the_paper_recipe_is_the_authors():
    published = {
        **{"code": "threshold", "dispersion": "auto", "radius": 0.1, "dropout": 0.5},
        **{"optimizer": "sgd", "lr_head": 1, "lr_concepts": 1e-4, "batch_size": 100},
        **{"epochs": 20, "precision": "float32", "center": False, "schedule": "constant"},
        **{"synthetic": 0, "scale_scores": False, "weight_decay": 0, "min_batches": 1},
    }
    assert plain(recipe("paper")).items() >= published.items()


def test_text_becomes_typed_values():
    config = recipe("paper", lr_concepts="1e-3", radius="None", center="TRUE", epochs=" 3.0 ")
    assert (config.lr_concepts, config.radius, config.center) == (0.001, None, True)
    assert type(config.epochs) is int
    assert TrainConfig(**plain(config)) == config


def test_threshold_and_length_replace_each_other():
    assert recipe("paper", threshold=0.2).length is None
    assert recipe("paper", threshold=0.2).updated({"length": 5}).threshold is None


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"raduis": 1}, "'raduis'. Did you mean 'radius'"),
        ({"radius": -1}, "`radius` must be greater than or equal to 0"),
        ({"lr_head": "nan"}, "`lr_head` must be"),
        ({"length": 2.5}, "`length` must be a valid integer"),
        ({"epochs": True}, "`epochs` must be"),
        ({"dropout": 1}, "less than 1"),
        ({"dispersion": 0.5}, "1 or more, or 'auto'"),
        ({"code": "top"}, "'threshold', 'abs_threshold' or 'topk'"),
        (
            {"false_alarms": 0.1},
            "`false_alarms` has no effect on .* the recipes `default` and `paper` train",
        ),
        ({"rule_size": 3, "center": False}, "as the recipe `rules` has"),
        ({"threshold": 0.2}, "`threshold` has no effect with code=topk"),
        ({"threshold": 0.2, "length": 3, "code": "threshold"}, "one of `threshold` and `length`"),
    ],
)
def test_bad_values_are_named(changes, message):
    with pytest.raises(InputError, match=message):
        recipe(**changes)
