"""Migration leaves today's settings alone. test_released_runs.py opens real earlier runs."""

import pytest

from conftest import every_recipe
from rl_repr.recipes import schema
from rl_repr.recipes.resolution import resolve
from rl_repr.runs.migration import with_later_settings
from rl_repr.settings.documents import flatten


@pytest.mark.parametrize(
    ("recipe", "env"), every_recipe("Catch", "Reach") + every_recipe("Pong", "cartpole-swingup")
)
def test_todays_settings_need_nothing_added(recipe, env):
    stored = flatten(schema.as_tree(resolve(recipe, settings={"env.id": env})))
    assert with_later_settings(stored) == stored
