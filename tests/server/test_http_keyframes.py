"""Key frames over HTTP, with several cameras at once."""

from serving import RED, Daemon, Json, draw, encode, ids, serve, untimed

from conftest import Program

FRAMES = [encode(draw((RED, (8 + 2 * i, 20, 24, 40)))) for i in range(16)]


def play(daemon: Daemon, session: str) -> list[Json]:
    daemon.create(session, keyframes="auto")
    return [untimed(daemon.track(session, frame)) for frame in FRAMES]


def test_frames_in_flight_and_other_cameras_change_nothing(blobs: Program) -> None:
    with serve(blobs) as daemon:
        alone = play(daemon, "alone")
        assert [result["keyframe"] for result in alone] == [i % 5 == 0 for i in range(16)]
        assert [ids(result) for result in alone] == [[1]] * 16

        others = [daemon.pool.submit(play, daemon, f"s{i}") for i in range(3)]
        daemon.create("ahead", keyframes="auto")
        ahead = [
            daemon.pool.submit(
                daemon.track, "ahead", frame, frame=i, **({"after": i - 1} if i else {})
            )
            for i, frame in enumerate(FRAMES)
        ]
        assert [untimed(result.result()) for result in ahead] == alone
        assert all(other.result() == alone for other in others)
