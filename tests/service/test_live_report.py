def test_the_report_is_of_the_run_as_it_is_now_and_needs_the_token(service, tmp_path):
    running = service("--run", tmp_path, token="secret")
    refusal = running.http.get("/report")
    assert (refusal.status_code, refusal.headers["WWW-Authenticate"]) == (401, 'Basic realm="rubricate"')
    assert running.http.get("/report", auth=("rubricate", "wrong")).status_code == 401
    running.http.headers["Authorization"] = "Bearer secret"
    assert running.http.get("/report").status_code == 200
    running.score(responses=["Persian cats", "dogs"])
    page = running.http.get("/report", auth=("rubricate", "secret"))
    assert page.headers["Content-Type"].startswith("text/html")
    assert "Persian cats" in page.text


def test_another_site_cannot_use_a_browser_that_has_signed_in(service, tmp_path):
    http = service("--run", tmp_path, token="secret").http
    signed_in = {"json": {"step": 0}, "auth": ("rubricate", "secret")}
    assert http.post("/v1/resume", **signed_in, headers={"Origin": "http://elsewhere.test"}).status_code == 401
    assert http.post("/v1/resume", **signed_in).status_code == 200


def test_a_service_with_no_run_says_so(service):
    assert "--run" in service().http.get("/report").json()["detail"]
