"""The option `unknown`, as the daemon offers it."""

from pathlib import Path

from serving import Json, draw, encode, ids, mask_of, ok, problem, serve

from conftest import Program

RED, BLUE, MAGENTA = (255, 0, 0), (0, 0, 255), (255, 0, 255)
NO_UNKNOWN = {"BLOB_ENGINE_UNKNOWN": "0"}


def scene(x: int | None) -> bytes:
    """A person and a dog, and from `x` on something else."""
    stranger = [] if x is None else [(MAGENTA, (x, 60, 20, 20))]
    return encode(draw((RED, (8, 8, 24, 40)), (BLUE, (64, 8, 32, 24)), *stranger))


def names(result: Json) -> list[tuple[str, int | None]]:
    return [(instance["label"], instance["class_id"]) for instance in result["instances"]]


def test_an_object_that_enters_gets_a_mask_and_a_steady_id(blobs: Program, tmp_path: Path) -> None:
    zone = {"name": "floor", "points": [[0, 0.6], [1, 0.6], [1, 1], [0, 1]]}
    with serve(blobs, "--state", tmp_path) as daemon:
        assert daemon.create("a", unknown=True, zones=[zone])["options"]["unknown"] is True
        assert ids(daemon.track("a", scene(None))) == [1, 2]
        result = daemon.track("a", scene(10))
        assert names(result) == [("person", 1), ("dog", 18), ("unknown", None)]
        assert mask_of(result["instances"][2])[60:80, 10:30].sum() == 400
    with serve(blobs, "--state", tmp_path) as daemon:
        for x in range(12, 24, 2):
            assert ids(result := daemon.track("a", scene(x))) == [1, 2, 3]
        assert result["counts"]["zones"]["floor"] == {"unknown": 1}
        track = ok(daemon.get("/v1/sessions/a/tracks"))["tracks"][2]
        assert (track["label"], track["class_id"], track["frames"]) == ("unknown", None, 7)
    with serve(blobs, "--state", tmp_path, env=NO_UNKNOWN) as daemon:
        assert ids(daemon.track("a", scene(24))) == [1, 2]
        problem(daemon.put("a", unknown=True), 400, "invalid_option", "--learn unknown")
        problem(daemon.segment(scene(10), classes="unknown"), 400, "invalid_option", "no part")


def test_a_single_image_lists_them_only_when_asked(blobs: Program) -> None:
    with serve(blobs) as daemon:

        def labels(**options: object) -> set[str]:
            found = names(ok(daemon.segment(scene(10), size=96, **options)))
            assert len(set(found)) == len(found)
            return {label for label, _ in found}

        assert labels() == labels(unknown="false") == {"person", "dog"}
        assert labels(unknown="true") == {"person", "dog", "unknown"}
        assert labels(unknown="true", classes="person") == {"person", "unknown"}
        assert labels(classes="Unknown") == {"unknown"}
        problem(daemon.segment(scene(10), unknown="yes"), 400, "invalid_parameter", "true or false")
        problem(daemon.put("a", unknown=1), 400, "invalid_option", "true or false")
