"""More frames than the engine can take, again and again, and a frame that never arrives whole."""

from contextlib import ExitStack
from pathlib import Path

import pytest
from serving import Gate, head, ids, ok, person, problem, read_reply, serve

from conftest import Program

PLACES = 17  # one being served, and --max-waiting behind it


@pytest.mark.parametrize("mode", ["ordered", "live"])
def test_five_times_too_many_leave_no_backlog(blobs: Program, tmp_path: Path, mode: str) -> None:
    gate = Gate(tmp_path)
    picture, done = person(), 0
    with serve(blobs, env=gate.env) as daemon:
        daemon.create("door", mode=mode)
        for _ in range(2):
            gate.close()
            with ExitStack() as stack:
                queued = [stack.enter_context(daemon.queue("door", picture, "time_ms=0"))]
                gate.wait_until_holding()
                for _ in range(5 * PLACES):
                    queued.append(stack.enter_context(daemon.queue("door", picture, "time_ms=0")))
                ok(daemon.get("/healthz"))  # a full daemon is no dead one
                gate.open()
                replies = [read_reply(connection) for connection in queued]
            if mode == "ordered":
                for reply in replies[PLACES:]:
                    problem(reply, 429, "queue_full")
                tracked = [ok(reply) for reply in replies[:PLACES]]
            else:
                tracked = [each for each in map(ok, replies) if not each.get("skipped")]
                assert len(tracked) <= 4
                assert tracked[-1] == replies[-1].json()
            assert [each["frame"] for each in tracked] == list(range(done, done + len(tracked)))
            assert all(ids(each) == [1] for each in tracked)
            done += len(tracked)


def test_a_frame_that_stalls_can_be_sent_again(blobs: Program) -> None:
    picture = person()
    request = head("POST", "/v1/sessions/door/frames?frame=0", f"Content-Length: {len(picture)}")
    with serve(blobs, "--idle-timeout-s", 1) as daemon:
        daemon.create("door")
        with daemon.connect(request + picture[:-1]) as stalled:
            assert daemon.track("door", picture, frame=0)["started"] == [1]
            assert stalled.recv(1) == b""
        assert ok(daemon.get("/v1/sessions/door"))["frames"] == 1
