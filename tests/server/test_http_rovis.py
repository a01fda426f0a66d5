"""The tracker rovis and the paper's preset, as the daemon offers them."""

from pathlib import Path

from serving import ids, ok, person, problem, serve

from conftest import Program

NO_QUERIES = {"BLOB_ENGINE_QUERIES": "0"}


def test_the_daemons_preset_serves_sessions_that_name_none(blobs: Program) -> None:
    with serve(blobs, "--preset", "paper") as daemon:
        options = daemon.create("a", min_score=0.4)["options"]
        assert (options["preset"], options["tracker"], options["min_score"]) == (
            "paper",
            "rovis",
            0.4,
        )
        assert ok(daemon.put("a", min_score=None, preset=None))["options"]["min_score"] == 0.3
        daemon.create("b", preset="default")
        options = ok(daemon.put("b", fps=10))["options"]
        assert (options["tracker"], options["min_score"], options["lost_ms"]) == (
            "match",
            0.5,
            2000,
        )


def test_rovis_needs_a_model_with_track_queries(blobs: Program, tmp_path: Path) -> None:
    with serve(blobs, "--state", tmp_path) as daemon:
        daemon.create("a", tracker="rovis")
        assert ids(daemon.track("a", person(16))) == [1]
    with serve(blobs, "--state", tmp_path, env=NO_QUERIES) as daemon:
        problem(daemon.put("b", tracker="rovis"), 400, "invalid_option", "needs track queries")
        problem(daemon.put("b", preset="paper"), 400, "invalid_option", "needs track queries")
        assert ids(daemon.track("a", person(18))) == [1]
        assert ok(daemon.get("/v1/sessions/a"))["options"]["tracker"] == "match"
    done = blobs.run("serve", "--port=0", "--preset=paper", env=NO_QUERIES, status=1)
    assert "needs track queries" in done.stderr
