"""The report page: its bytes, and what a real browser makes of them."""

import os
import shutil

import pytest

from browser import Browser, needs_chromium
from kernmill.records.record import DeviceModel
from kernmill.report.page import excerpts, write_page
from page_samples import H100, SHAPES, Sample, add_ten_thousand, split

SMALL, LARGE = "k:100,m:100,n:100", "k:1000,m:1000,n:1000"
XEON = DeviceModel("Xeon", "x86-64-v4", 10)
HOSTILE = (
    "</script><script>window.ran=1</script><!-- <img src=x onerror=window.ran=1> "
    "\"'&amp; $data ${x} \u2028\u2029 \udcff"
)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    started = Browser(tmp_path_factory.mktemp("profile"))
    yield started
    started.close()


@pytest.fixture
def visit(browser):
    """Opens a project's page, and holds it to no complaint and no request but for itself."""
    urls = []

    def check():
        assert browser.complaints == []
        assert browser.requests == urls[-1:]

    def open_page(root, query=""):
        if urls:
            check()
        urls.append((root / write_page(str(root))).as_uri() + query)
        browser.open(urls[-1])
        return browser

    yield open_page
    check()


@pytest.fixture
def sample(tmp_path):
    return Sample(tmp_path / "project")


@pytest.fixture
def tuned(sample):
    """BM=16 wins the small shape and BM=128 the large; two stages take a quarter longer."""
    for rows, small, large in (16, 2, 400), (128, 4, 100):
        for stages, factor in (2, 1.25), (3, 1):
            entry = sample.variant(f"bm{rows}-s{stages}", {"BM": rows, "stages": stages})
            sample.time(entry, {SMALL: small * factor, LARGE: large * factor})
    sample.dispatch(split("m * n", 65536, ["bm16-s3"], ["bm128-s3", "bm16-s3"]))
    return sample


def page_of(sample):
    sample.write()
    return (sample.root / write_page(str(sample.root))).read_bytes()


def listed(page):
    return [row[1] for row in page.rows("#variants")]


def test_equal_inputs_give_equal_bytes_wherever_the_project_lies(tmp_path):
    pages = []
    for folder in ("one", "another place"):
        sample = Sample(tmp_path / folder)
        where = f"{sample.root}/kernels/a.c:1"
        sample.variant("bad", status="failed", reason=where, log=f'File "{where}"'.encode())
        sample.time(sample.variant("good"), {SMALL: 1})
        sample.report["errors"] = [where]
        pages.append(page_of(sample))
    assert pages[0] == pages[1]
    assert str(tmp_path).encode() not in pages[0]
    assert write_page(str(sample.root)) == "generated/report.html"


def test_a_long_log_keeps_its_head_and_tail(sample):
    sample.variant("bad", status="failed", log=b"FIRST" + b"x" * 5_000_000 + b"LAST")
    page = page_of(sample)
    assert b"FIRST" in page and b"LAST" in page and b"bytes left out" in page
    assert len(page) < 200_000


def test_logs_that_differ_only_in_their_variant_are_stored_once(sample):
    for name in ("v1", "v2", "v3"):
        sample.variant(name, status="failed", log=f"generated/{name}/a.c: UNIQUE".encode())
    assert page_of(sample).count(b"UNIQUE") == 1


def test_a_common_failure_leaves_room_for_the_log_of_a_rare_one(sample, monkeypatch):
    monkeypatch.setattr(excerpts, "LOG_BUDGET", 3500)
    for number in range(20):
        log = f"COMMON {number} {'x' * 1000}".encode()
        sample.variant(f"v{number}", status="failed", reason=f"off by {number}", log=log)
    sample.variant("last", status="failed", reason="crashed", log=b"RARE" + b"x" * 1000)
    page = page_of(sample)
    assert (page.count(b"COMMON"), page.count(b"RARE")) == (2, 1)


def test_no_file_outside_generated_enters_the_page(sample):
    sample.put("private.log", b"PRIVATE")
    link = sample.root / sample.variant("linked", status="failed", log=b"")["files"][0]
    link.unlink()
    link.symlink_to(sample.root / "private.log")
    sample.variant("dotted", status="failed", files=["generated/../private.log", "no\0name.log"])
    assert b"PRIVATE" not in page_of(sample)


@pytest.mark.slow
@needs_chromium
def test_a_real_build_that_fails_and_is_mended(project, visit):
    project.kernel(keys="tunables: {unroll: [1, 2]}")
    source = project / "kernels/double/loop.c.j2"
    good = source.read_text()
    source.write_text(good + "{% if unroll == 2 %}int broken = ;{% endif %}\n")
    project.fail()
    page = visit(project.root)
    assert page.texts("h1") == ["1 variant failed"]
    assert "int broken = ;" in page.texts("#failures pre.log")[0]
    assert [row[3:] for row in page.rows("#variants")] == [["ok", "device"], ["failed", "compiled"]]
    assert "kernmill tune" in page.texts("#performance .gap")[0]
    (link,) = page.each("#failures a", "e.href")
    assert link == (project / project.report()[1]["files"][-1]).as_uri()

    source.write_text(good)
    project.run()
    page = visit(project.root)
    assert page.texts("h1") == ["2 variants built, none failed"]
    assert page.texts("#variants .badge").count("ships") == 2
    assert page.texts("#failures") == []


@needs_chromium
def test_a_project_that_was_never_built(tmp_path, visit):
    page = visit(tmp_path)
    assert page.texts("h1") == ["No build to report"]
    assert "Run kernmill to build" in page.texts("#overview .gap")[0]


@needs_chromium
def test_winners_rates_and_the_roofline(tuned, visit):
    tuned.write()
    page = visit(tuned.root)
    # The large shape sets the flat roof, at which the small one would take 0.1 µs.
    assert page.rows(".winners") == [
        ["m=100 k=100 n=100", "A of 4 ", "2 µs ±1.0%", "1 TFLOP/s", "5%", "100", "50"],
        ["m=1000 k=1000 n=1000", "B of 4 ", "100 µs ±1.0%", "20 TFLOP/s", "100%", "25", "100"],
    ]
    assert page.texts(".legend button") == ["BM=16", "BM=128"]
    assert page.texts(".roof-label") == ["best measured: 20 TFLOP/s", "copy: 2.9 TB/s"]
    small, large = page.each(".roofline .point", "e.transform.baseVal[0].matrix.f")
    (roof,) = page.each(".roof", "e.points[2].y")
    assert small > large == pytest.approx(roof)


@needs_chromium
def test_the_roof_is_shared_by_kernels_of_one_device_and_dtype(tuned, visit):
    tuned.time(tuned.variant("v", kernel="faster"), {LARGE: 50})
    tuned.time(tuned.variant("v", kernel="bytes", types={"T": "int8"}), {LARGE: 10})
    tuned.time(tuned.variant("v", kernel="elsewhere"), {LARGE: 1}, XEON)
    tuned.write()
    page = visit(tuned.root, "?kernel=matmul")
    assert page.texts(".roof-label")[0] == "best measured: 40 TFLOP/s"
    assert "in float16, by faster" in page.texts(".roofline header")[0]


@needs_chromium
def test_each_tunables_effect_over_all_shapes_and_at_one(tuned, visit):
    tuned.write()
    page = visit(tuned.root)
    assert page.texts(".effect h4") == ["BMtiled1.41×", "stagestiled1.25×"]  # noqa: RUF001
    levels = [(row[0], row[2], row[3].replace("\u2212", "-")) for row in page.rows(".effect")]
    assert levels == [
        ("16", "50%", "-29%"),
        ("128", "71%", "base"),
        ("2", "80%", "-20%"),
        ("3", "100%", "base"),
    ]
    page.click(".winners button", "m=100 ")
    assert [row[2] for row in page.rows(".effect")[:2]] == ["100%", "50%"]
    assert [row[1] for row in page.rows(".ranking")] == ["2 µs", "2.5 µs", "4 µs", "5 µs"]


@needs_chromium
def test_the_tree_and_its_map_put_each_shape_in_its_leaf(tuned, visit):
    tuned.write()
    page = visit(tuned.root)
    assert page.texts(".tree code") == ["m * n < 65,536", "m * n ≥ 65,536"]
    assert page.texts(".tree .leaf") == ["Abm16-s3", "Bbm128-s3then A"]
    assert "100% of the fastest" in page.texts(".dispatch header")[0]
    spans = page.each(".region rect", "[e.x.baseVal.value, e.width.baseVal.value]")
    points = page.each(".map .point", "e.transform.baseVal[0].matrix.e")
    assert page.texts(".region") == page.texts(".map .point") == ["A", "B"]
    assert all(left < x < left + width for (left, width), x in zip(spans, points, strict=True))


@needs_chromium
def test_a_map_of_three_sizes_follows_the_shape_in_focus(tuned, visit):
    last = split("k", 500, ["bm16-s3"], ["bm128-s3"])
    tree = split("m", 2000, split("n", 2000, last, ["bm16-s2"]), ["no longer built"])
    tuned.kernels["matmul"]["dispatch"][0]["tree"] = tree
    tuned.write()
    page = visit(tuned.root)
    assert (page.texts(".region")[0], page.texts(".point.elsewhere")) == ("A", ["B"])
    page.click(".point.elsewhere")
    assert (page.texts(".region")[0], page.texts(".point.elsewhere")) == ("B", ["A"])
    page.enter("select[name=Up]", "k")
    assert (page.texts(".region")[:2], page.texts(".point.elsewhere")) == (["A", "B"], [])


@needs_chromium
def test_devices_and_flavors_are_chosen_and_kept_in_the_address(tuned, visit):
    tuned.kernels["matmul"]["flops"] = "m * n * k * (1 if causal else 2)"
    for causal in (False, True):
        entry = tuned.variant(f"cpu-{causal}", types={"T": "float32"}, options={"causal": causal})
        tuned.time(entry, {LARGE: 1000}, XEON)
    tuned.write()
    page = visit(tuned.root, "?device=H100")
    assert "No timed shape has a size" in page.texts(".roofline .gap")[0]
    page.click(".segments button", "Xeon")
    assert page.rows(".winners")[0][3] == "2 TFLOP/s"
    page.click(".segments button", "causal=true")
    page = visit(tuned.root, page.evaluate("location.search"))
    assert page.rows(".winners")[0][3] == "1 TFLOP/s"


@needs_chromium
def test_stale_unbuilt_refused_and_failed_results(tuned, visit):
    tuned.time(tuned.variant("old", {"BM": 8}), {SMALL: 1, LARGE: None}, sha256="another")
    tuned.time(tuned.variant("loser", {"BM": 4}, built=False), {SMALL: 50})
    tuned.time(tuned.variant("wrong", built=False), {SMALL: 0.1}, failure="out[3] is nan")
    tuned.report["stale"] = ["the record of matmul is stale"]
    tuned.write()
    page = visit(tuned.root)
    assert page.texts("h1") == ["1 variant failed on a device"]
    assert page.texts(".notice.warn pre") == tuned.report["stale"]
    small, large = page.rows(".winners")
    assert (small[1], large[5]) == ("A of 6 stale", "\u00d7")
    assert "4" in page.texts(".effect .value")
    assert f"matmul on {H100.name}out[3] is nan" in page.texts(".cause summary")[0]
    for status, names in ("stale", ["old"]), ("not built", ["loser", "wrong"]):
        page.enter("select[name=status]", status)
        assert listed(page) == names


@needs_chromium
def test_without_flops_or_a_bundle_the_page_shows_what_it_can(tuned, visit):
    tuned.kernels["matmul"]["flops"] = None
    tuned.time(tuned.variant("odd"), {"rows:3": 1, "k:0,m:5,n:8": 1, "k:1,m:1,n:1": None})
    tuned.write()
    page = visit(tuned.root)
    assert "no flops" in page.texts(".roofline header")[0]
    assert page.rows(".winners")[-1][3] == "60 GB/s"
    assert len(page.texts(".roofline .point")) == 3

    shutil.rmtree(tuned.root / "generated")
    page = visit(tuned.root)
    assert "until the build passes" in page.texts(".roofline .gap")[0]
    assert page.rows(".winners")[-1][2] == "100 µs ±1.0%"


@needs_chromium
@pytest.mark.parametrize("damaged", ["report.json", "manifest.json", "*.jsonl"])
def test_a_damaged_input_is_named_and_the_rest_is_shown(tuned, visit, damaged):
    tuned.write()
    (path,) = tuned.root.rglob(damaged)
    path.write_bytes(path.read_bytes()[:-20])
    page = visit(tuned.root)
    (message,) = page.texts(".notice.bad pre")
    assert message.startswith(os.path.relpath(path, tuned.root))
    assert len(listed(page)) == 4
    assert len(page.texts(".tree .leaf")) == (0 if damaged == "manifest.json" else 2)


@needs_chromium
def test_text_from_users_stays_text(sample, visit):
    device = DeviceModel(HOSTILE, "sm_90", 100)
    for name, value in ("one", HOSTILE), ("two", float("nan")):
        entry = sample.variant(name, {"mode": value, "__proto__": name}, note=HOSTILE)
        sample.time(entry, {SMALL: 1}, device)
    sample.dispatch(split("m", 8, ["one"], [HOSTILE]), device)
    log = HOSTILE.encode(errors="surrogateescape")
    sample.variant("bad", status="failed", reason=f"\ud800{HOSTILE}", log=log)
    sample.variant(HOSTILE, kernel=HOSTILE, target=HOSTILE, files=["javascript:window.ran=1"])
    sample.report["errors"] = sample.report["stale"] = [HOSTILE]
    sample.write()
    page = visit(sample.root)
    assert page.texts(".notice pre") == [HOSTILE, HOSTILE]
    assert page.texts("#failures pre") == [f"\ud800{HOSTILE}", HOSTILE]
    assert {HOSTILE, "NaN", "one"} <= set(page.texts(".effect .value"))
    assert f"{HOSTILE} · sm_90" in page.each(".segments button", "e.title")
    page.click(".segments button", "</script>")
    page.each(".point, .region", "e.dispatchEvent(new PointerEvent('pointermove'))")
    page.click("#variants td button", "</script>")
    assert (page.texts(".drawer[open] h2"), page.texts(".drawer a")) == ([HOSTILE], [])
    page.click(".drawer button", "Close")
    page.click("#variants td button", "one")
    assert f"mode={HOSTILE}" in page.texts(".drawer[open] code")
    assert page.each("script, img", "e.tagName") == ["SCRIPT", "SCRIPT"]
    assert page.evaluate("window.ran") is None


@pytest.mark.slow
@needs_chromium
def test_ten_thousand_variants_filter_and_sort_in_a_small_document(sample, visit):
    add_ten_thousand(sample, SHAPES[:3])
    assert len(page_of(sample)) < 2_000_000
    page = visit(sample.root)
    assert page.evaluate("document.querySelectorAll('*').length") < 3000
    assert page.texts(".shared code") == ["BK=48"]
    assert page.texts("#variants .pager .muted")[0].endswith("25 of 10,000")

    page.click("#variants th button", "Variant")
    page.click("#variants th button", "Variant")
    assert listed(page)[0] == "tiled-BM160-BN160-BK160-num_stages10"
    page.click("#variants .pager button", "Next")
    assert listed(page)[0] == "tiled-BM160-BN160-BK128-num_stages5"
    page.enter("#variants input", "bm=16 BN=32 num_stages=1 power")
    assert listed(page) == ["tiled-BM16-BN32-BK48-num_stages1"]
    page.click("#variants td button")
    assert "matmul/tiled-BM16-BN32-BK48-num_stages1/tiled.py" in page.texts(".drawer pre")[0]
    page.click(".drawer button", "Close")

    page.click(".key", "failed")
    assert page.texts("#variants .pager .muted")[0].endswith("25 of 1,000")
    page.enter("select[name=status]", "ok")
    page.click("#variants th button", "Wins")
    winners = {winner.winner for winner in sample.records["matmul", H100].winners.values()}
    assert set(listed(page)[: len(winners)]) == winners


@needs_chromium
def test_both_themes_and_a_narrow_window(tuned, visit):
    tuned.write()
    page = visit(tuned.root, "?theme=dark")
    red = "Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/))"
    assert page.evaluate(red) < 50
    page.click("button[name=theme]")
    assert page.evaluate(red) > 200
    page.resize(400, 800)
    overflow = page.each("html", "e.scrollWidth - e.clientWidth")
    page.resize(1400, 1000)
    assert overflow == [0]
