"""/metrics, as Prometheus's own checker and a dashboard see it."""

import subprocess
from pathlib import Path

from serving import Daemon, Gate, head, ok, person, read_reply, serve, wait_for

from conftest import ROOT, Program


def scrape(daemon: Daemon) -> dict[str, float]:
    response = daemon.get("/metrics")
    assert response.headers["Content-Type"] == "text/plain; version=0.0.4; charset=utf-8"
    samples = [line.rsplit(" ", 1) for line in response.text.splitlines() if line[0] != "#"]
    assert len(samples) == len(dict(samples))
    return {name: float(value) for name, value in samples}


def test_metrics_count_what_happened(blobs: Program) -> None:
    with serve(blobs) as daemon:
        daemon.create("a", keyframes="auto")
        daemon.create("b")
        results = [daemon.track("a", person(x), frame=i) for i, x in enumerate((80, 18, 18))]
        assert [result["keyframe"] for result in results] == [True, True, False]
        daemon.track("a", person(18), frame=2)
        daemon.send("a", b"no image")
        ok(daemon.segment(person()))
        metrics = scrape(daemon)

        frames = 'visd_requests_total{method="POST",route="/v1/sessions/{id}/frames",status="%d"}'
        expected = {
            frames % 200: 4,
            frames % 415: 1,
            'visd_frames_total{outcome="tracked"}': 3,
            'visd_frames_total{outcome="retried"}': 1,
            'visd_frames_total{outcome="failed"}': 1,
            "visd_key_frames_total": 2,
            "visd_queue_seconds_count": 2,
            'visd_frame_seconds_bucket{le="+Inf"}': 3,
            'visd_batch_size_bucket{le="1"}': 3,
            "visd_sessions": 2,
            "visd_ready": 1,
        }
        assert {name: metrics[name] for name in expected} == expected
        total_ms = sum(result["timing_ms"]["total"] for result in results)
        assert abs(metrics["visd_frame_seconds_sum"] * 1e3 - total_ms) < 0.02
        assert metrics["process_resident_memory_bytes"] > 1 << 20
        daemon.delete("a")
        assert scrape(daemon)["visd_sessions"] == 1
        daemon.put("b", ttl_s=1)
        wait_for(lambda: scrape(daemon)["visd_sessions"] == 0)


def test_bytes_in_flight_rise_and_fall(blobs: Program, tmp_path: Path) -> None:
    gate = Gate(tmp_path)
    with serve(blobs, "--state", tmp_path, env=gate.env) as daemon:
        daemon.create("a")
        gate.close()
        with daemon.queue("a", person()) as connection:
            gate.wait_until_holding()
            assert scrape(daemon)["visd_flight_bytes"] > 128 * 96 * 3
            gate.open()
            ok(read_reply(connection))
        wait_for(lambda: scrape(daemon)["visd_flight_bytes"] == 0)


def test_metrics_pass_promtool_and_hold_nothing_that_a_client_wrote(blobs: Program) -> None:
    with serve(blobs) as daemon:

        def visit(name: str) -> set[str]:
            daemon.create(name)
            daemon.track(name, person())
            daemon.exchange(head("GET", f'/{name}"}}'))
            daemon.exchange(head(name.upper(), "/v1/info"))
            return set(scrape(daemon))

        scrape(daemon)
        assert visit("first") == visit("second")
        text = daemon.get("/metrics").text
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
    manual = (ROOT / "docs/integrations.md").read_text()
    names = [line.split()[2] for line in text.splitlines() if line.startswith("# TYPE")]
    assert [name for name in names if f"`{name}`" not in manual] == []
