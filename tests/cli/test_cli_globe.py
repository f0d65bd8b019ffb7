"""The search commands on latitudes and longitudes."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

GLOBE = "--metric haversine --degrees"


@pytest.fixture(autouse=True)
def files(cli):
    Path("places.csv").write_text("lat,lon\n0,179.5\n0,-179.5\n90,7\n89,100\n-40,0\n")
    Path("more.csv").write_text("lon,lat\n0,-41\n")
    np.save("wide.npy", np.zeros((4, 3)))


def test_across_the_date_line_and_the_pole(cli):
    found = cli.table(f"knn places.csv {GLOBE} -k 1")
    assert found["neighbor"][:4] == ["1", "0", "3", "2"]
    assert_allclose(np.array(found["distance"][:4], float), np.radians(1))
    found = cli.table(f"dbscan places.csv {GLOBE} --eps 0.02 --min-samples 2")
    assert found["cluster"] == ["0", "0", "1", "1", "-1"]


def test_an_index(cli):
    cli(f"index build places.csv {GLOBE} -o places.index")
    cli("index add places.index more.csv --degrees")
    assert cli.table("index search places.index more.csv --degrees -k 2")["neighbor"] == ["5", "4"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("places.csv --metric haversine", "row 0, column lon: 179.5 radians is no longitude"),
        ("places.csv --degrees", "add --metric haversine"),
        ("wide.npy --metric haversine", "3 columns of numbers; haversine takes"),
    ],
)
def test_mistakes(line, words, cli):
    assert words in cli.error(f"dbscan {line} --eps 0.1")


@pytest.mark.parametrize("action", ["search", "add"])
def test_degrees_need_an_index_of_the_globe(action, cli):
    cli("index build places.csv -o flat.index")
    assert "has the metric euclidean" in cli.error(f"index {action} flat.index more.csv --degrees")
