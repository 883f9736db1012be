import os

import numpy as np
import pytest
from support.command_line import echo, write


@pytest.mark.parametrize(
    ("links", "more"),
    [
        ({"in/link": "../far"}, ["in/link/c.npy"]),
        ({"in/link": "../far", "far/back": "../in", "far/self": "."}, ["in/link/c.npy"]),
        ({"in/link": "../far", "in/twice": "../far"}, ["in/link/c.npy"]),
        ({"in/link": "../far", "far/on": "../other"}, ["in/link/c.npy", "in/link/on/d.npy"]),
        ({"in/link.npy": "../far"}, ["in/link.npy/c.npy"]),
        ({"in/alias": "sub"}, []),
        ({"in/self": ".", "in/sub/up": "..", "in/out": ".."}, []),
        ({"in/knot": "knot", "in/broken": "absent", "in/.hidden": "../far"}, []),
    ],
)
def test_each_linked_folder_is_entered_once(cli, links, more):
    for name in ("in/a.npy", "in/sub/b.npy", "far/c.npy", "other/d.npy"):
        write(name, np.ones(2))
    for link, target in links.items():
        os.symlink(target, link)
    results = cli.json("run", echo([2]), "in")["results"]
    assert [result["file"] for result in results] == ["in/a.npy", *more, "in/sub/b.npy"]
