"""The report in MLflow's artifact viewer: a sandboxed frame, with no files beside it."""

import socket

import pytest

from ccr_ray.tracking.client import experiment_id, open_client
from ccr_ray.tracking.ui_server import serve_ui
from tests.browser import chromium_page


@pytest.mark.slow
def test_it_works_in_mlflow(rules, tmp_path):
    uri = f"sqlite:///{tmp_path}/mlflow.db"
    client = open_client(uri)
    run = client.create_run(experiment := experiment_id(client)).info.run_id
    client.log_artifact(run, str(rules.file))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with serve_ui(uri, port), chromium_page() as page:
        page.goto(
            f"http://127.0.0.1:{port}/#/experiments/{experiment}/runs/{run}/artifacts/report.html"
        )
        viewer = page.locator("iframe")
        assert "allow-same-origin" not in viewer.get_attribute("sandbox")
        report = viewer.content_frame
        report.get_by_role("button", name="Concepts", exact=True).press("Enter")
        report.locator("#concept-tiles .tile").first.press("Enter")
        assert report.locator("dialog .highlight").count() > 0
        report.locator("dialog .tile").first.press("Enter")
        before = report.locator("dialog .answer").inner_text()
        report.locator("dialog input:checked").first.press("Space")
        assert report.locator("dialog .answer").inner_text() != before
        assert report.locator("dialog .view img").evaluate("(image) => image.naturalWidth") == 48
