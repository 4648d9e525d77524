def test_the_demo_learns_phantoms(demo):
    scores = [float(part.split()[-1]) for part in demo.output.splitlines()[0].split(",")]
    assert min(scores) > 0.8
    assert (demo.directory / "overlay.png").stat().st_size > 10_000
