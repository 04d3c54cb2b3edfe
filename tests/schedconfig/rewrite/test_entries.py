import copy

import pytest

from extender.errors import InputError
from extender.schedconfig.rewrite.entries import override_extenders_cfg_to_simulator

PROXY = "http://127.0.0.1:1212/api/v1/extender/"
KEPT = {"weight": 3, "httpTimeout": "9s", "ignorable": True, "managedResources": [{"name": "a/b"}], "bindVerb": ""}
THEIRS = {"urlPrefix": "https://a.test", "filterVerb": "a/b", "enableHTTPS": True, "tlsConfig": {}, **KEPT}


def test_each_extender_but_our_own_is_pointed_at_its_index_even_if_two_are_one_object():
    own = {"urlPrefix": "http://localhost:1212", "filterVerb": "filter"}
    config = {"parallelism": 4, "extenders": [THEIRS, dict(own), THEIRS]}
    override_extenders_cfg_to_simulator(config, 1212)
    first, last = ({"urlPrefix": PROXY, "filterVerb": f"filter/{index}", **KEPT} for index in (0, 2))
    assert config == {"parallelism": 4, "extenders": [first, own, last]}


@pytest.mark.parametrize("config", [{}, {"extenders": None}, {"extenders": []}])
def test_a_config_without_extenders_stays_as_it_is(config):
    changed = copy.deepcopy(config)
    override_extenders_cfg_to_simulator(changed, 1212)
    assert changed == config


@pytest.mark.parametrize(
    ("second", "port", "message"),
    [
        ({"weight": "x"}, 1212, r"extenders\[1\].weight"),
        ({"urlPrefix": PROXY, "filterVerb": "filter/0"}, 1212, "already rewritten, but for another place"),
        (THEIRS, 0, "not a port"),
    ],
)
def test_after_an_error_the_config_is_unchanged(second, port, message):
    config = copy.deepcopy({"extenders": [THEIRS, second]})
    with pytest.raises(InputError, match=message):
        override_extenders_cfg_to_simulator(config, port)
    assert config == {"extenders": [THEIRS, second]}
